"""From a NetParameter to a graph of layers that are set up, with nothing allocated yet."""

from caffe.graph.build import build_graph
from caffe.graph.model import Gradients, Graph, Node, Shapes, Value, infer_shapes

__all__ = ["Gradients", "Graph", "Node", "Shapes", "Value", "build_graph", "infer_shapes"]
