"""ShuffleNet's interleaving of channels, which transposes a small matrix in each pixel."""

from caffe_core.ops import Shuffle
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import Binder, as_rows

MOST_GROUPS = 4  # A GPU transposes more through square tiles, which a pixel would leave nearly empty.


class ShuffleBinder(Binder):
    name = "shuffle"
    op: Shuffle

    @classmethod
    def accepts(cls, op: Shuffle) -> bool:
        return op.groups <= MOST_GROUPS

    def forward(self) -> list[Launch]:
        pixels, channels = as_rows(self.y)
        return [self.launch(jobs.Transpose(pixels, self.op.groups, channels // self.op.groups, self.x[0], self.y))]
