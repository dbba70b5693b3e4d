// PyTorch's C++ interface, as far as launchers use it. A Tensor is a handle: the recorder has its shape and memory.
namespace c10 {
using std::nullopt;
using std::optional;
struct Half;
struct BFloat16;

// The values are PyTorch's.
enum class ScalarType : signed char {
    Byte, Char, Short, Int, Long, Half, Float, Double, Bool = 11, BFloat16 = 15, Undefined = -1
};
template <class> struct CppTypeToScalarType;
template <ScalarType> struct __cpp_type;
#define __LAUNCHBAY_DTYPE(T, name, alias) \
    constexpr ScalarType k##name = ScalarType::name, alias = k##name; \
    template <> struct CppTypeToScalarType<T> { static constexpr ScalarType value = k##name; }; \
    template <> struct __cpp_type<k##name> { typedef T type; };
__LAUNCHBAY_DTYPE(unsigned char, Byte, kUInt8) __LAUNCHBAY_DTYPE(signed char, Char, kInt8)
__LAUNCHBAY_DTYPE(short, Short, kInt16) __LAUNCHBAY_DTYPE(int, Int, kInt32) __LAUNCHBAY_DTYPE(long, Long, kInt64)
__LAUNCHBAY_DTYPE(Half, Half, kFloat16) __LAUNCHBAY_DTYPE(float, Float, kFloat32)
__LAUNCHBAY_DTYPE(double, Double, kFloat64) __LAUNCHBAY_DTYPE(bool, Bool, __kBool)
__LAUNCHBAY_DTYPE(BFloat16, BFloat16, __kBFloat16)
template <class _T> struct CppTypeToScalarType<const _T> : CppTypeToScalarType<_T> {};
constexpr ScalarType kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr ScalarType kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;
const char* toString(ScalarType);
size_t elementSize(ScalarType);
__launchbay::Text __cpp_name(ScalarType);
inline __launchbay::Text text(ScalarType __type) { return __launchbay::text(toString(__type)); }

// What dtype() gives. It is written as its C++ type.
struct TypeMeta {
    ScalarType __type;
    operator ScalarType() const { return __type; }
    ScalarType toScalarType() const { return __type; }
    size_t itemsize() const { return elementSize(__type); }
    std::string name() const { return std::string(__cpp_name(__type)); }
};
inline __launchbay::Text text(TypeMeta __meta) { return __meta.name(); }

enum class DeviceType : signed char { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
inline __launchbay::Text text(DeviceType __type) { return __launchbay::text(__type == kCUDA ? "cuda" : "cpu"); }
struct Device {
    DeviceType __type;
    int __index;
    Device(DeviceType __given, int __number = -1) : __type(__given), __index(__number) {}
    Device(const char* __name) : __type(__name[1] == 'u' ? kCUDA : kCPU), __index(is_cuda() && __name[4] ? __name[5] - '0' : -1) {}
    DeviceType type() const { return __type; }
    bool is_cuda() const { return __type == kCUDA; }
    bool is_cpu() const { return __type == kCPU; }
    int index() const { return __index; }
    friend bool operator==(Device __a, Device __b) { return __a.__type == __b.__type && __a.__index == __b.__index; }
    friend bool operator!=(Device __a, Device __b) { return !(__a == __b); }
};
inline __launchbay::Text text(Device __device) {
    return __device.index() < 0 ? text(__device.type()) : __launchbay::concatenate(__device.type(), ":", __device.index());
}
enum class Layout { Strided };
constexpr Layout kStrided = Layout::Strided;
inline __launchbay::Text text(Layout) { return __launchbay::text("Strided"); }
enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
inline __launchbay::Text text(MemoryFormat __format) {
    const char* __names[] = {"Contiguous", "Preserve", "ChannelsLast", "ChannelsLast3d"};
    return __launchbay::text(__names[int(__format)]);
}

// -1 leaves a setting to the function that takes the options.
struct TensorOptions {
    signed char __dtype = -1, __device = -1;
    TensorOptions() {}
    TensorOptions(ScalarType __type) : __dtype((signed char)__type) {}
    TensorOptions(TypeMeta __meta) : TensorOptions(__meta.__type) {}
    TensorOptions(Device __where) : __device(__where.is_cuda()) {
        if (__where.index() > 0) fail(__launchbay::text("CUDA error: invalid device ordinal"));
    }
    TensorOptions(DeviceType __where) : TensorOptions(Device(__where)) {}
    TensorOptions dtype(ScalarType __type) const {
        TensorOptions __changed = *this;
        return __changed.__dtype = (signed char)__type, __changed;
    }
    template <class _T> TensorOptions dtype() const { return dtype(CppTypeToScalarType<_T>::value); }
    TensorOptions device(Device __where) const { return TensorOptions(__where).dtype(ScalarType(__dtype)); }
    TensorOptions device(DeviceType __where, int __index) const { return device(Device(__where, __index)); }
    TensorOptions layout(Layout) const { return *this; }
    TensorOptions requires_grad(bool) const { return *this; }
    TypeMeta dtype() const { return {__dtype < 0 ? kFloat : ScalarType(__dtype)}; }
    Device device() const { return __device > 0 ? Device(kCUDA, 0) : Device(kCPU); }
};
inline TensorOptions dtype(ScalarType __type) { return __type; }
template <class _T> TensorOptions dtype() { return CppTypeToScalarType<_T>::value; }
inline TensorOptions device(Device __where) { return __where; }

struct Scalar {
    double __real;
    long __integer, __dtype;
    Scalar() : Scalar(0) {}
    Scalar(double __value) : __real(__value), __integer(__value), __dtype(long(kDouble)) {}
    Scalar(float __value) : Scalar(double(__value)) {}
    Scalar(bool __value) : __real(__value), __integer(__value), __dtype(long(kBool)) {}
    template <class _T, __launchbay::if_number<_T> = 0>
    Scalar(_T __value) : __real(__value), __integer(__value), __dtype(long(kLong)) {}
    template <class _T> _T to() const { return __dtype == long(kDouble) ? _T(__real) : _T(__integer); }
    double toDouble() const { return to<double>(); }
    float toFloat() const { return to<float>(); }
    long toLong() const { return to<long>(); }
    int toInt() const { return to<int>(); }
    bool toBool() const { return to<bool>(); }
};
inline __launchbay::Text text(Scalar __value) {
    if (__value.__dtype == long(kBool)) return __launchbay::text(__value.toBool() ? "true" : "false");
    return __value.__dtype == long(kDouble) ? __launchbay::text(__value.__real) : __launchbay::text(__value.__integer);
}
#ifdef __LAUNCHBAY_ACCESSORS
inline __launchbay::Text text(Half __value) { return __launchbay::text(float(__value)); }
inline __launchbay::Text text(BFloat16 __value) { return __launchbay::text(float(__value)); }
#endif

template <class _T> struct ArrayRef {
    const _T* __items = nullptr;
    size_t __size = 0;
    ArrayRef() {}
    ArrayRef(const _T& __only) : __items(&__only), __size(1) {}
    ArrayRef(const _T* __first, size_t __count) : __items(__first), __size(__count) {}
    ArrayRef(const std::initializer_list<_T>& __list) : __items(__list.begin()), __size(__list.size()) {}
    ArrayRef(const std::vector<_T>& __list) : __items(__list.data()), __size(__list.size()) {}
    template <size_t _N> ArrayRef(const _T (&__list)[_N]) : __items(__list), __size(_N) {}
    const _T* data() const { return __items; }
    const _T* begin() const { return __items; }
    const _T* end() const { return __items + __size; }
    size_t size() const { return __size; }
    bool empty() const { return !__size; }
    const _T& operator[](size_t __index) const { return __items[__index]; }
    const _T& at(size_t __index) const { return __items[__index]; }
    const _T& front() const { return __items[0]; }
    const _T& back() const { return __items[__size - 1]; }
    ArrayRef slice(size_t __first, size_t __count) const { return ArrayRef(__items + __first, __count); }
    ArrayRef slice(size_t __first) const { return slice(__first, __size - __first); }
    std::vector<_T> vec() const { return std::vector<_T>(begin(), end()); }
    bool equals(ArrayRef __other) const { return same_integers(*this, __other); }
    friend bool operator==(ArrayRef __a, ArrayRef __b) { return __a.equals(__b); }
    friend bool operator!=(ArrayRef __a, ArrayRef __b) { return !__a.equals(__b); }
};
typedef ArrayRef<long> IntArrayRef;
bool same_integers(IntArrayRef, IntArrayRef);
__launchbay::Text text(IntArrayRef);

// There is one device and one stream, so guards have nothing to do.
struct DeviceGuard { template <class... _A> DeviceGuard(const _A&...) {} };
typedef DeviceGuard OptionalDeviceGuard, NoGradGuard;
namespace cuda {
typedef DeviceGuard CUDAGuard, OptionalCUDAGuard, CUDAStreamGuard;
struct CUDAStream {
    operator cudaStream_t() const { return nullptr; }
    cudaStream_t stream() const { return nullptr; }
    void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline int current_device() { return 0; }
}
}

namespace at {
using namespace c10;
namespace cuda {
using namespace c10::cuda;
inline bool is_available() { return true; }
inline void synchronize(int = -1) {}
inline cudaDeviceProp* getCurrentDeviceProperties() {
    static cudaDeviceProp __properties;
    return cudaGetDeviceProperties(&__properties, 0), &__properties;
}
}

struct DeprecatedTypeProperties : TensorOptions {
    bool is_cuda() const { return device().is_cuda(); }
    ScalarType scalarType() const { return dtype(); }
    operator ScalarType() const { return dtype(); }
};

// Arithmetic and reductions, which become PyTorch's operators.
struct Tensor;
Tensor __unary(const char*, Tensor);
Tensor __with_number(const char*, Tensor, Scalar);
Tensor __with_tensor(const char*, Tensor, Tensor);
Tensor __reduce(const char*, Tensor, IntArrayRef, bool __keep);
Tensor __product(const char*, Tensor, Tensor);
Tensor __along_axis(const char*, Tensor, long);
#define __LAUNCHBAY_UNARY(name) \
    Tensor name() const { return __unary(#name, *this); } \
    Tensor name##_() const { return __unary(#name "_", *this); }
#define __LAUNCHBAY_BINARY(name, sign) \
    Tensor name(Tensor __other) const { return __with_tensor(#name, *this, __other); } \
    Tensor name(Scalar __other) const { return __with_number(#name, *this, __other); } \
    Tensor name##_(Tensor __other) const { return __with_tensor(#name "_", *this, __other); } \
    Tensor name##_(Scalar __other) const { return __with_number(#name "_", *this, __other); } \
    template <class _T> Tensor operator sign(const _T& __other) const { return name(__other); } \
    template <class _T> Tensor operator sign##=(const _T& __other) const { return name##_(__other); }
#define __LAUNCHBAY_REDUCTION(name) \
    Tensor name(IntArrayRef __axes = {}, bool __keep = false) const { return __reduce(#name, *this, __axes, __keep); }

struct Tensor {
    long __handle = 0;
    Tensor() = default;
    Tensor(const Tensor&) = default;
    Tensor& operator=(const Tensor&) & = default;
    // To assign to a temporary, as in `y[0] = x`, is to write to its elements.
    Tensor operator=(const Tensor& __source) && { return copy_(__source); }
    Tensor operator=(Scalar __value) && { return fill_(__value); }
    bool defined() const { return __handle == -1 ? dim() : __handle; }  // which refuses one that has been moved

    long dim() const;
    long __numel() const;
    long numel() const { return defined() ? __numel() : 0; }
    long size(long) const;
    long stride(long) const;
    long storage_offset() const;
    IntArrayRef sizes() const;
    IntArrayRef strides() const;
    TensorOptions options() const;
    bool is_contiguous(MemoryFormat = MemoryFormat::Contiguous) const;
    bool is_floating_point() const;
    long ndimension() const { return dim(); }
    ScalarType scalar_type() const { return options().dtype(); }
    TypeMeta dtype() const { return options().dtype(); }
    DeprecatedTypeProperties type() const { return {options()}; }
    Device device() const { return options().device(); }
    Layout layout() const { return kStrided; }
    int get_device() const { return device().index(); }
    bool is_cuda() const { return defined() && device().is_cuda(); }
    bool is_cpu() const { return defined() && device().is_cpu(); }
    bool requires_grad() const { return false; }
    bool is_same_size(const Tensor& __other) const { return sizes() == __other.sizes(); }
    long element_size() const { return elementSize(scalar_type()); }
    size_t itemsize() const { return element_size(); }
    size_t nbytes() const { return numel() * element_size(); }

    void* __data(ScalarType __expected, long __rank) const;
    void* data_ptr() const { return __data(ScalarType::Undefined, -1); }
    void* mutable_data_ptr() const { return data_ptr(); }
    const void* const_data_ptr() const { return data_ptr(); }
    template <class _T> _T* data_ptr() const { return (_T*)__data(CppTypeToScalarType<_T>::value, -1); }
    template <class _T> _T* data() const { return data_ptr<_T>(); }
    template <class _T> _T* mutable_data_ptr() const { return data_ptr<_T>(); }
    template <class _T> const _T* const_data_ptr() const { return data_ptr<_T>(); }
    Scalar item() const;
    template <class _T> _T item() const { return item().to<_T>(); }
#ifdef __LAUNCHBAY_ACCESSORS
    template <class _T, size_t _N> TensorAccessor<_T, _N> accessor() const {
        return {(_T*)__data(CppTypeToScalarType<_T>::value, _N), sizes().data(), strides().data()};
    }
    template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = long>
    GenericPackedTensorAccessor<_T, _N, _Traits, _Index> packed_accessor() const {
        GenericPackedTensorAccessor<_T, _N, _Traits, _Index> __packed{(_T*)__data(CppTypeToScalarType<_T>::value, _N)};
        for (size_t __i = 0; __i < _N; ++__i) __packed.sizes_[__i] = size(__i), __packed.strides_[__i] = stride(__i);
        return __packed;
    }
    template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits>
    PackedTensorAccessor32<_T, _N, _Traits> packed_accessor32() const {
        if (numel() > 0x7fffffff) fail(__launchbay::text("numel needs to be smaller than int32_t max"));
        return packed_accessor<_T, _N, _Traits, int>();
    }
    template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits>
    PackedTensorAccessor64<_T, _N, _Traits> packed_accessor64() const { return packed_accessor<_T, _N, _Traits>(); }
#endif

    Tensor view(IntArrayRef) const;
    Tensor reshape(IntArrayRef) const;
    Tensor flatten(long = 0, long = -1) const;
    Tensor squeeze() const;
    Tensor squeeze(long) const;
    Tensor unsqueeze(long) const;
    Tensor permute(IntArrayRef) const;
    Tensor transpose(long, long) const;
    Tensor t() const;
    Tensor expand(IntArrayRef) const;
    Tensor select(long, long) const;
    Tensor narrow(long, long, long) const;
    Tensor __slice(long, long, long, long) const;
    Tensor slice(long __axis = 0, optional<long> __start = {}, optional<long> __end = {}, long __step = 1) const {
        return __slice(__axis, __start.value_or(0), __end.value_or(0x7fffffffffffffff), __step);
    }
    Tensor operator[](long __index) const { return select(0, __index); }
    Tensor view_as(const Tensor& __other) const { return view(__other.sizes()); }
    Tensor reshape_as(const Tensor& __other) const { return reshape(__other.sizes()); }
    Tensor expand_as(const Tensor& __other) const { return expand(__other.sizes()); }
    Tensor detach() const { return *this; }

    Tensor contiguous(MemoryFormat = MemoryFormat::Contiguous) const;
    Tensor clone(MemoryFormat = MemoryFormat::Preserve) const;
    Tensor to(TensorOptions, bool __non_blocking = false, bool __copy = false) const;
    Tensor to(Device __where, ScalarType __type, bool = false, bool __copy = false) const {
        return to(TensorOptions(__type).device(__where), false, __copy);
    }
    Tensor to(const Tensor& __other) const { return to(__other.options()); }
    Tensor type_as(const Tensor& __other) const { return to(__other); }
    Tensor toType(ScalarType __type) const { return to(__type); }
    Tensor cuda() const { return to(kCUDA); }
    Tensor cpu() const { return to(kCPU); }
    Tensor copy_(Tensor, bool __non_blocking = false) const;
    Tensor fill_(Scalar) const;
    Tensor zero_() const { return fill_(0); }

    __LAUNCHBAY_UNARY(abs) __LAUNCHBAY_UNARY(exp) __LAUNCHBAY_UNARY(log) __LAUNCHBAY_UNARY(neg)
    __LAUNCHBAY_UNARY(reciprocal) __LAUNCHBAY_UNARY(relu) __LAUNCHBAY_UNARY(rsqrt) __LAUNCHBAY_UNARY(sigmoid)
    __LAUNCHBAY_UNARY(sqrt) __LAUNCHBAY_UNARY(tanh)
    __LAUNCHBAY_BINARY(add, +) __LAUNCHBAY_BINARY(sub, -) __LAUNCHBAY_BINARY(mul, *) __LAUNCHBAY_BINARY(div, /)
    __LAUNCHBAY_REDUCTION(sum) __LAUNCHBAY_REDUCTION(mean) __LAUNCHBAY_REDUCTION(amax) __LAUNCHBAY_REDUCTION(amin)
    Tensor matmul(Tensor __other) const { return __product("matmul", *this, __other); }
    Tensor mm(Tensor __other) const { return __product("mm", *this, __other); }
    Tensor bmm(Tensor __other) const { return __product("bmm", *this, __other); }
    Tensor softmax(long __axis) const { return __along_axis("softmax", *this, __axis); }
    Tensor log_softmax(long __axis) const { return __along_axis("log_softmax", *this, __axis); }
    Tensor cumsum(long __axis) const { return __along_axis("cumsum", *this, __axis); }
    Tensor cumprod(long __axis) const { return __along_axis("cumprod", *this, __axis); }
    Tensor max() const { return amax(); }
    Tensor min() const { return amin(); }
    Tensor pow(Scalar __exponent) const { return __with_number("pow", *this, __exponent); }
    Tensor square() const { return pow(2); }
    Tensor operator-() const { return neg(); }

    Tensor new_empty(IntArrayRef, TensorOptions = {}) const;
    Tensor new_full(IntArrayRef __sizes, Scalar __value, TensorOptions __options = {}) const {
        return new_empty(__sizes, __options).fill_(__value);
    }
    Tensor new_zeros(IntArrayRef __sizes, TensorOptions __options = {}) const { return new_full(__sizes, 0, __options); }
    Tensor new_ones(IntArrayRef __sizes, TensorOptions __options = {}) const { return new_full(__sizes, 1, __options); }
};
typedef ArrayRef<Tensor> TensorList;
inline Tensor operator+(Scalar __number, Tensor __tensor) { return __tensor + __number; }
inline Tensor operator*(Scalar __number, Tensor __tensor) { return __tensor * __number; }
inline Tensor operator-(Scalar __number, Tensor __tensor) { return __with_number("rsub", __tensor, __number); }
inline Tensor operator/(Scalar __number, Tensor __tensor) { return __tensor.reciprocal().mul_(__number); }
#define __LAUNCHBAY_FUNCTION(name) \
    template <class... _A> Tensor name(Tensor __tensor, const _A&... __more) { return __tensor.name(__more...); }
#define __LAUNCHBAY_REDUCING_FUNCTION(name) \
    inline Tensor name(Tensor __tensor, IntArrayRef __axes = {}, bool __keep = false) { return __tensor.name(__axes, __keep); }
__LAUNCHBAY_FUNCTION(abs) __LAUNCHBAY_FUNCTION(exp) __LAUNCHBAY_FUNCTION(log) __LAUNCHBAY_FUNCTION(neg)
__LAUNCHBAY_FUNCTION(reciprocal) __LAUNCHBAY_FUNCTION(relu) __LAUNCHBAY_FUNCTION(rsqrt) __LAUNCHBAY_FUNCTION(sigmoid)
__LAUNCHBAY_FUNCTION(sqrt) __LAUNCHBAY_FUNCTION(tanh) __LAUNCHBAY_FUNCTION(square) __LAUNCHBAY_FUNCTION(pow)
__LAUNCHBAY_FUNCTION(add) __LAUNCHBAY_FUNCTION(sub) __LAUNCHBAY_FUNCTION(mul) __LAUNCHBAY_FUNCTION(div)
__LAUNCHBAY_FUNCTION(matmul) __LAUNCHBAY_FUNCTION(mm) __LAUNCHBAY_FUNCTION(bmm) __LAUNCHBAY_FUNCTION(softmax)
__LAUNCHBAY_FUNCTION(log_softmax) __LAUNCHBAY_FUNCTION(cumsum) __LAUNCHBAY_FUNCTION(cumprod)
inline Tensor max(Tensor __tensor) { return __tensor.max(); }
inline Tensor min(Tensor __tensor) { return __tensor.min(); }
__LAUNCHBAY_REDUCING_FUNCTION(sum) __LAUNCHBAY_REDUCING_FUNCTION(mean)
__LAUNCHBAY_REDUCING_FUNCTION(amax) __LAUNCHBAY_REDUCING_FUNCTION(amin)
inline Device device_of(const Tensor& __tensor) { return __tensor.device(); }
inline long numel(const Tensor& __tensor) { return __tensor.numel(); }
inline Tensor clone(const Tensor& __tensor) { return __tensor.clone(); }
inline Tensor transpose(const Tensor& __tensor, long __a, long __b) { return __tensor.transpose(__a, __b); }
inline Tensor reshape(const Tensor& __tensor, IntArrayRef __sizes) { return __tensor.reshape(__sizes); }

// These are templates so that a source's own function of the same name is preferred.
Tensor __add_product(Tensor, Tensor, Tensor);
Tensor __linear(Tensor, Tensor, Tensor __bias, bool __biased);
Tensor __convolve(long __rank, bool __transposed, Tensor, Tensor, Tensor __bias, bool __biased, long __groups,
                  IntArrayRef __stride, IntArrayRef __padding, IntArrayRef __dilation, IntArrayRef __output_padding);
struct __Bias : Tensor {
    __Bias(std::nullopt_t = nullopt) {}
    __Bias(const Tensor& __given) : Tensor(__given) {}
    __Bias(const optional<Tensor>& __given) : Tensor(__given.value_or(Tensor())) {}
    Tensor __or(Tensor __other) const { return defined() ? Tensor(*this) : __other; }
};
template <class = void> Tensor addmm(Tensor __start, Tensor __a, Tensor __b) { return __add_product(__start, __a, __b); }
template <class = void> Tensor linear(Tensor __x, Tensor __w, __Bias __b = {}) {
    return __linear(__x, __w, __b.__or(__w), __b.defined());
}
#define __LAUNCHBAY_CONVOLUTIONS(rank) \
    template <class = void> Tensor conv##rank##d(Tensor __x, Tensor __w, __Bias __b = {}, IntArrayRef __stride = 1, \
            IntArrayRef __padding = 0, IntArrayRef __dilation = 1, long __groups = 1) { \
        return __convolve(rank, false, __x, __w, __b.__or(__w), __b.defined(), __groups, __stride, __padding, __dilation, 0); \
    } \
    template <class = void> Tensor conv_transpose##rank##d(Tensor __x, Tensor __w, __Bias __b = {}, IntArrayRef __stride = 1, \
            IntArrayRef __padding = 0, IntArrayRef __more = 0, long __groups = 1, IntArrayRef __dilation = 1) { \
        return __convolve(rank, true, __x, __w, __b.__or(__w), __b.defined(), __groups, __stride, __padding, __dilation, __more); \
    }
__LAUNCHBAY_CONVOLUTIONS(1) __LAUNCHBAY_CONVOLUTIONS(2) __LAUNCHBAY_CONVOLUTIONS(3)

Tensor empty(IntArrayRef, TensorOptions = {});
Tensor empty_strided(IntArrayRef, IntArrayRef, TensorOptions = {});
Tensor full(IntArrayRef, Scalar, TensorOptions = {});
inline Tensor zeros(IntArrayRef __sizes, TensorOptions __options = {}) { return full(__sizes, 0.0, __options); }
inline Tensor ones(IntArrayRef __sizes, TensorOptions __options = {}) { return full(__sizes, 1.0, __options); }
Tensor empty_like(Tensor, TensorOptions = {}, MemoryFormat = MemoryFormat::Preserve);
inline Tensor full_like(Tensor __model, Scalar __value, TensorOptions __options = {},
                        MemoryFormat __format = MemoryFormat::Preserve) {
    return empty_like(__model, __options, __format).fill_(__value);
}
inline Tensor zeros_like(Tensor __model, TensorOptions __options = {}, MemoryFormat __format = MemoryFormat::Preserve) {
    return full_like(__model, 0, __options, __format);
}
inline Tensor ones_like(Tensor __model, TensorOptions __options = {}, MemoryFormat __format = MemoryFormat::Preserve) {
    return full_like(__model, 1, __options, __format);
}
Tensor arange(Scalar, Scalar, Scalar, TensorOptions = {});
inline Tensor arange(Scalar __start, Scalar __end, TensorOptions __options = {}) { return arange(__start, __end, 1, __options); }
inline Tensor arange(Scalar __end, TensorOptions __options = {}) { return arange(0, __end, 1, __options); }
Tensor from_blob(void*, IntArrayRef, TensorOptions = {});
Tensor __from_strided_blob(void*, IntArrayRef, TensorOptions, IntArrayRef __strides);
inline Tensor from_blob(void* __data, IntArrayRef __sizes, IntArrayRef __strides, TensorOptions __options = {}) {
    return __from_strided_blob(__data, __sizes, __options, __strides);
}

Tensor __from_scalars(const Scalar*, long __count, TensorOptions);
template <class _T> Tensor __from_values(const std::vector<_T>& __values, TensorOptions __options) {
    std::vector<Scalar> __scalars(__values.begin(), __values.end());
    return __from_scalars(__scalars.data(), __scalars.size(), __options);
}
#define __LAUNCHBAY_FROM_VALUES(options) \
    template <class _T> Tensor tensor(const std::vector<_T>& __values, TensorOptions __options = options) { \
        return __from_values(__values, __options); \
    } \
    template <class _T> Tensor tensor(std::initializer_list<_T> __values, TensorOptions __options = options) { \
        return __from_values(std::vector<_T>(__values), __options); \
    }
// at::tensor keeps the type of its values, where torch::tensor makes int64 or float32.
__LAUNCHBAY_FROM_VALUES(dtype<_T>())
}

namespace torch {
using namespace at;
__LAUNCHBAY_FROM_VALUES({})
inline Tensor tensor(Scalar __value, TensorOptions __options = {}) { return full({}, __value, __options); }
typedef ScalarType Dtype;
}

namespace caffe2 { using c10::TypeMeta; }

// Whether PyTorch's is then undefined depends on what takes it, so any further use is refused.
namespace std {
inline at::Tensor move(at::Tensor& __tensor) {
    at::Tensor __moved = __tensor;
    return __tensor.__handle = __tensor.__handle ? -1 : 0, __moved;
}
}

namespace __launchbay {
void return_defined(at::Tensor);
inline void return_tensor(at::Tensor __tensor) {
    if (!__tensor.defined()) unsupported("the launcher returns an undefined tensor. Return one without elements.");
    return_defined(__tensor);
}
template <> struct Result<at::Tensor> {
    typedef at::Tensor described;
    static void give(at::Tensor __tensor) { return_tensor(__tensor); }
};
template <> struct Result<std::vector<at::Tensor>> {
    typedef Tensors described;
    static void give(const std::vector<at::Tensor>& __all) { for (at::Tensor __one : __all) return_tensor(__one); }
};
#ifdef __LAUNCHBAY_TUPLES
template <class... _T> struct Result<::cuda::std::tuple<_T...>> {
    typedef Tensors described;
    static void give(const ::cuda::std::tuple<_T...>& __all) {
        ::cuda::std::apply([](const _T&... __each) { (return_tensor(__each), ...); }, __all);
    }
};
template <class _A, class _B> struct Result<::cuda::std::pair<_A, _B>> : Result<::cuda::std::tuple<_A, _B>> {};
#endif
template <> struct Parameter<c10::Scalar> : Parameter<double> {};
template <class _T> struct Parameter<c10::ArrayRef<_T>, false> {
    typedef typename Parameter<std::vector<_T>>::described described;
    static c10::ArrayRef<_T> read() { return *new std::vector<_T>(Parameter<std::vector<_T>>::read()); }
};
[[noreturn]] void check_failed(const char* __condition, Text);
}

#define TORCH_CHECK(condition, ...) \
    if (!(condition)) { ::__launchbay::check_failed(#condition, ::__launchbay::concatenate(__VA_ARGS__)); }
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_CHECK_NE(a, b) TORCH_CHECK((a) != (b))
#define TORCH_CHECK_LT(a, b) TORCH_CHECK((a) < (b))
#define TORCH_CHECK_LE(a, b) TORCH_CHECK((a) <= (b))
#define TORCH_CHECK_GT(a, b) TORCH_CHECK((a) > (b))
#define TORCH_CHECK_GE(a, b) TORCH_CHECK((a) >= (b))
#define AT_ERROR(...) ::__launchbay::fail(::__launchbay::concatenate(__VA_ARGS__))
#define TORCH_WARN(...) ::__launchbay::print(::__launchbay::concatenate(__VA_ARGS__, "\n"))
#define C10_CUDA_CHECK(call) do { TORCH_CHECK((call) == cudaSuccess) } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() ::__launchbay::require_success(cudaGetLastError())

#define AT_DISPATCH_SWITCH(type, name, ...) \
    [&] { \
        const ::c10::ScalarType __dispatched = type; \
        switch (__dispatched) { \
            __VA_ARGS__ \
            default: AT_ERROR("\"", name, "\" not implemented for '", __dispatched, "'"); \
        } \
    }()
#define __LAUNCHBAY_CASE(value, name, ...) \
    case value: { using name = typename ::c10::__cpp_type<value>::type; return __VA_ARGS__(); }
#define AT_DISPATCH_CASE(value, ...) __LAUNCHBAY_CASE(value, scalar_t, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kByte, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kChar, __VA_ARGS__) \
    AT_DISPATCH_CASE(::c10::kInt, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kLong, __VA_ARGS__) \
    AT_DISPATCH_CASE(::c10::kShort, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) \
    AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kBFloat16, __VA_ARGS__)
#define __LAUNCHBAY_AND0(cases, type, name, ...) AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__))
#define __LAUNCHBAY_AND1(cases, a, type, name, ...) \
    AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define __LAUNCHBAY_AND2(cases, a, b, type, name, ...) \
    AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) AT_DISPATCH_CASE(b, __VA_ARGS__))
#define __LAUNCHBAY_AND3(cases, a, b, c, type, name, ...) \
    AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) \
                       AT_DISPATCH_CASE(b, __VA_ARGS__) AT_DISPATCH_CASE(c, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES(...) __LAUNCHBAY_AND0(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) __LAUNCHBAY_AND1(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) __LAUNCHBAY_AND2(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND3(...) __LAUNCHBAY_AND3(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(::c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(...) __LAUNCHBAY_AND0(AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) __LAUNCHBAY_AND0(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(...) __LAUNCHBAY_AND1(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) __LAUNCHBAY_AND0(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) __LAUNCHBAY_AND1(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) __LAUNCHBAY_AND2(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND3(...) __LAUNCHBAY_AND3(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(type, name, ...) AT_DISPATCH_SWITCH(type, name, \
    __LAUNCHBAY_CASE(::c10::kInt, index_t, __VA_ARGS__) __LAUNCHBAY_CASE(::c10::kLong, index_t, __VA_ARGS__))
