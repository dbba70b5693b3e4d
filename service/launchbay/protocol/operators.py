"""The PyTorch operators that a step may name. None reads a file, and each result's shape follows from its arguments'.

A name stands for all its overloads but those with `out`, and for its in-place form, which ends with an underscore.
"""

_ELEMENTWISE = """
    abs acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min complex conj_physical copysign cos cosh
    deg2rad digamma div eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod frac gcd ge gt heaviside
    hypot isfinite isinf isnan isneginf isposinf lcm le lerp lgamma log log10 log1p log2 logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor logit lt masked_fill maximum minimum mul nan_to_num ne neg
    nextafter polar pow rad2deg reciprocal remainder round rsqrt rsub sgn sign signbit sin sinc sinh sqrt sub tan tanh
    frexp i0 isin ldexp polygamma trunc where xlogy __lshift__ __rshift__ __ilshift__ __irshift__
    special_airy_ai special_bessel_j0 special_bessel_j1 special_entr special_erfcx special_log_ndtr special_ndtri
    special_xlog1py special_zeta
    _foreach_add _foreach_addcdiv _foreach_addcmul _foreach_div _foreach_lerp _foreach_maximum _foreach_mul _foreach_neg
    _foreach_norm _foreach_sqrt _foreach_sub
"""
_ACTIVATIONS = """
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax mish prelu relu
    selu sigmoid silu softmax softplus softshrink threshold
"""
_REDUCTIONS = """
    all amax amin aminmax any argmax argmin argsort count_nonzero cummax cummin cumprod cumsum dist histc kthvalue
    linalg_vector_norm logcumsumexp logsumexp max mean median min mode nansum norm prod renorm sort std std_mean sum
    nanmedian topk trace var var_mean
"""
_PRODUCTS = """
    addbmm addmm addmv addr baddbmm bilinear bmm cdist dot linalg_cross linear mm mv vdot _int_mm
    _scaled_mm linalg_qr linalg_slogdet logdet stft cholesky linalg_eigh linalg_eigvalsh linalg_lu linalg_pinv
    linalg_svd linalg_svdvals
    cholesky_solve linalg_cholesky linalg_det linalg_inv linalg_matrix_exp linalg_solve linalg_solve_triangular
    fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn
"""
_LAYERS = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
    adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d max_pool1d_with_indices
    max_pool2d_with_indices max_pool3d_with_indices
    batch_norm group_norm instance_norm layer_norm rms_norm embedding scaled_dot_product_attention
    gru gru_cell lstm lstm_cell rnn_relu rnn_tanh dropout feature_dropout
    col2im grid_sampler im2col pixel_shuffle pixel_unshuffle upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy_loss huber_loss mse_loss nll_loss_nd
    smooth_l1_loss soft_margin_loss channel_shuffle native_group_norm native_layer_norm _weight_norm
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d affine_grid_generator
"""
_MOVEMENT = """
    _to_copy bucketize cat clone constant_pad_nd copy diag_embed flip gather index index_add index_copy index_fill
    index_put index_select masked_scatter one_hot reflection_pad1d reflection_pad2d reflection_pad3d repeat
    replication_pad1d replication_pad2d replication_pad3d roll rot90 scatter scatter_add scatter_reduce searchsorted
    stack take tril triu block_diag diagonal_copy diagonal_scatter index_reduce put select_scatter slice_scatter
"""
_FACTORIES = """
    arange eye fill full full_like linspace new_full new_ones new_zeros ones ones_like scalar_tensor zero zeros
    zeros_like logspace bernoulli exponential multinomial hamming_window hann_window tril_indices triu_indices
    normal rand rand_like randint randint_like randn randn_like randperm uniform
"""

OPERATORS = frozenset(f"{_ELEMENTWISE}{_ACTIVATIONS}{_REDUCTIONS}{_PRODUCTS}{_LAYERS}{_MOVEMENT}{_FACTORIES}".split())
CHOSEN_BY_SERVER = frozenset({"device", "layout", "pin_memory"})  # arguments that a step leaves out


def is_listed(name: str) -> bool:
    """`name` is an operator's without namespace and overload, such as "add" or "add_"."""
    return name in OPERATORS or name.removesuffix("_") in OPERATORS


def written_arguments(name: str) -> tuple[str, ...]:
    """The arguments that an operator may change."""
    if name in ("batch_norm", "instance_norm"):
        return "running_mean", "running_var"
    return ("self",) if name not in OPERATORS or name in ("__ilshift__", "__irshift__") else ()
