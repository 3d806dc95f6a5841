"""Which fork of Caffe a layer type, a field or a module that we lack comes from."""

# Each name is listed under the fork that seems to have had it first. A layer type also covers its `_param` block.
# A field whose name is common is written as Message.field.
_NAMES = {
    "SSD (weiliu89/caffe)": """
        AnnotatedData DetectionEvaluate MultiBoxLoss VideoData crop_h crop_w distort_param emit_constraint expand_param
        noise_param resize_param""",
    "R-FCN (daijifeng001/caffe-rfcn)": "BoxAnnotatorOHEM",
    "SegNet (alexgkendall/caffe-segnet)": "DenseImageData",
    "DeepLab (xmojiao/deeplab_v2)": """
        AdaptiveBiasChannel BiasChannel DenseCRF DomainTransform DomainTransformForwardOnly ImageSegData MatRead
        MatWrite SegAccuracy SpatialProduct UniqueLabel ImageDataParameter.ignore_label crop_height crop_width
        label_type scale_factors""",
    "SphereFace (wy1iu/sphereface)": "MarginInnerProduct",
    "NVCaffe (NVIDIA/caffe)": """
        DetectNetTransformation L1Loss TRT DataParameter.shuffle TransformationParameter.random_seed allow_upscale
        dataset_share_per_node detectnet_augmentation_param detectnet_groundtruth_param forward_packing
        horizontal_stretch_lower horizontal_stretch_upper img_rand_resize_lower img_rand_resize_upper
        interpolation_algo_down interpolation_algo_up label_smoothing rand_resize_ratio_lower rand_resize_ratio_upper
        short_side torch_pooling vertical_stretch_lower vertical_stretch_upper""",
    "MobileNet-YOLO (eric612/MobileNet-YOLO)": """
        AssistedExcitation GaussianYolov3 LaneData RegionLoss SegmentationEvaluate YoloSeg Yolov3 apply_probability
        contrast_brightness_adjustment cvt_bgr2rgb debug_params enable_classf_aug max_brightness_shift max_color_shift
        max_contrast max_rotation_angle max_scaling_factor max_smooth min_contrast min_scaling_factor min_side
        min_side_max min_side_min smooth_filtering seg_scales yolo_data_jitter yolo_data_type""",
    "Intel Caffe (intel/caffe)": """
        BoxData EvalDetection MKLBatchNorm MnActivation SmoothL1LossOHEM SoftmaxWithLossOHEM SpatialDropout
        BatchNormParameter.bias_term BatchNormParameter.relu ConvolutionParameter.relu
        ConvolutionParameter.negative_slope InnerProductParameter.relu bgr2rgb bn_stats_batch_size compile_net_state
        fusion_type kernel_size_3d min_height min_width mn_grad_compress_param multinode pad_3d pixelshuffler
        quantization_param random_aspect_ratio_param random_resize_param stats_batch_size stride_3d
        TransformationParameter.flow TransformationParameter.pad""",
    "U-Net (lmb-freiburg/Unet-Segmentation)": """
        ApplyDeformation CreateDeformation F1 IoU ValueAugmentation ValueTransformation dset_name squeeze
        PoolingParameter.axis PoolingParameter.kernel_size PoolingParameter.pad PoolingParameter.stride""",
    "FlowNet (lmb-freiburg/flownet2)": """
        Accum BlackAugmentation ChannelNorm Correlation Correlation1D CustomData DataAugmentation DisparityData
        Downsample FLOWriter FloatReader FloatWriter FlowAugmentation FlowWarp GenerateAugmentationParameters ImgReader
        ImgWriter LpqLoss Mean NegReLU PFMWriter Resample augmentation_param coeff_schedule_param diag_val
        preselection_file preselection_label rand_permute rand_permute_seed reader_param reshape_every_iter
        writer_param""",
    "C3D (facebookarchive/C3D)": """
        BlackHole Convolution3D Deconvolution3D L2Normalize Pooling3D filter_group kernel_depth new_length sampling_rate
        show_data temporal_pad temporal_stride use_image use_temporal_jitter""",
    "caffe_ocr (senlinuc/caffe_ocr)": """
        CTCGreedyDecoder DenseBlock ReverseTime SoftmaxWithLossMultiLabel WarpCTCLoss add_noise ctc_decoder_param
        ctc_loss_param noise_ratio task_class_num""",
    "py-faster-rcnn (rbgirshick/py-faster-rcnn)": """
        roi_data_layer.layer rpn.anchor_target_layer rpn.proposal_layer rpn.proposal_target_layer""",
}


def _key(name: str) -> str:
    """The same for a type, its block and its name in the older syntax: YoloSeg, yolo_seg_param and YOLO_SEG."""
    return name.removesuffix("_param").replace("_", "").lower()


_FORKS = {_key(name): fork for fork, names in _NAMES.items() for name in names.split()}


def fork_of(name: str, message: str = "") -> str | None:
    return _FORKS.get(_key(f"{message}.{name}")) or _FORKS.get(_key(name))
