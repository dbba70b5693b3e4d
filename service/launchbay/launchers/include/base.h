// What every launcher gets. Here and in the other headers, a function without a body is the recorder's: the
// interpreter calls the Python function that is listed under its name.
#undef __host__
#define __host__

namespace __launchbay {
template <bool, class _T = int> struct only_if {};
template <class _T> struct only_if<true, _T> { typedef _T type; };
template <class _T> struct bare { typedef _T type; };
template <class _T> struct bare<_T&> : bare<_T> {};
template <class _T> struct bare<_T&&> : bare<_T> {};
template <class _T> struct bare<const _T> : bare<_T> {};
template <class _T> using bare_t = typename bare<_T>::type;
template <class _T> struct is_number { static const bool value = false; };
#define __LAUNCHBAY_NUMBER(T) template <> struct is_number<T> { static const bool value = true; };
__LAUNCHBAY_NUMBER(bool) __LAUNCHBAY_NUMBER(char) __LAUNCHBAY_NUMBER(signed char) __LAUNCHBAY_NUMBER(unsigned char)
__LAUNCHBAY_NUMBER(short) __LAUNCHBAY_NUMBER(unsigned short) __LAUNCHBAY_NUMBER(int) __LAUNCHBAY_NUMBER(unsigned)
__LAUNCHBAY_NUMBER(long) __LAUNCHBAY_NUMBER(unsigned long) __LAUNCHBAY_NUMBER(long long)
__LAUNCHBAY_NUMBER(unsigned long long) __LAUNCHBAY_NUMBER(float) __LAUNCHBAY_NUMBER(double)
template <class _T> using if_number = typename only_if<is_number<_T>::value>::type;

// The body of a function that did not compile.
[[noreturn]] void refuse(int __reason);
[[noreturn]] void unsupported(const char* __detail);

// Memory for a variable that is made when the launcher starts.
template <class _T> union Room {
    char __unmade;
    _T value;
    constexpr Room() : __unmade() {}
    ~Room() {}
};
void* zeroed(size_t);  // and for one that is made on first use

// The body of a function that only kernels may call, and a call of one that is built in.
[[noreturn]] void device_function(const void* __name);
#define __LAUNCHBAY_INTRINSIC(name, ...) (::__launchbay::device_function(#name), name(__VA_ARGS__))

// Text that the recorder holds. It never changes, and 0 is the empty one.
struct Text { long __handle; };
Text text(const char*);
Text text(char);
Text text(long);
Text text(unsigned long);
Text text(double);
Text text(const void*);
inline Text text(Text __text) { return __text; }
inline Text text(signed char __value) { return text(char(__value)); }
inline Text text(unsigned char __value) { return text(char(__value)); }
inline Text text(float __value) { return text(double(__value)); }
inline Text text(unsigned long long __value) { return text((unsigned long)__value); }
template <class _T, typename only_if<is_number<_T>::value || __is_enum(_T)>::type = 0>
Text text(_T __value) { return text(long(__value)); }
struct Unprintable { template <class _T> Unprintable(const _T&) {} };
struct Placeholder : Text {};  // it will do in the message of a failure
inline Placeholder text(Unprintable) { return {text("(an object)")}; }
inline Text exact(Text __text) { return __text; }
inline Text exact(Placeholder) { unsupported("the text of this object cannot be recorded. Print its parts."); }
Text join(Text, Text);
const char* characters(Text);
inline Text concatenate() { return {0}; }
template <class _T> Text concatenate(const _T& __only) { return text(__only); }
template <class _T, class _U, class... _Rest> Text concatenate(const _T& __a, const _U& __b, const _Rest&... __rest) {
    return concatenate(join(text(__a), text(__b)), __rest...);
}
void print(Text);
[[noreturn]] void fail(Text);

// `throw x` is rewritten as `Throw() = x`, and `try` as `if (TryBlock b; false) {} else`, which takes no later `else`.
struct Exception { Text __what; const char* what() const { return characters(__what); } };
[[noreturn]] void thrown(Text);
struct TryBlock { TryBlock(); ~TryBlock(); };
struct Throw {
    [[noreturn]] static void __raise(const Exception* __error) { thrown(__error->__what); }
    [[noreturn]] static void __raise(const char* const* __message) { thrown(text(*__message)); }
    template <size_t _N> [[noreturn]] static void __raise(const char (*__message)[_N]) { thrown(text(*__message)); }
    [[noreturn]] static void __raise(const Text* __message) { thrown(*__message); }
    [[noreturn]] static void __raise(const void*) { thrown(text("an exception")); }
    template <class _T> [[noreturn]] void operator=(const _T& __error) const { __raise(&__error); }
};

// Between these two, printf writes to a string.
void begin_string();
int end_string(char* __to, size_t __size);

// How an entry's parameter of each type is described and read, and how its result is handed back.
void next_argument(void* __to);
template <class _T, bool = __is_enum(_T)> struct Parameter {
    typedef _T described;
    static _T read() {
        alignas(_T) char __bytes[sizeof(_T)];
        next_argument(__bytes);
        return *reinterpret_cast<_T*>(__bytes);
    }
};
template <class _T> struct Parameter<_T, true> {
    typedef __underlying_type(_T) described;
    static _T read() { return _T(Parameter<described>::read()); }
};
template <class> struct ListOf {};
template <class> struct OptionalOf {};
struct Tensors {};
void return_number(const void*);
template <class _T, class = int> struct Result {
    typedef void described;
    static void give(const _T&) { static_assert(__is_enum(_T), "launchbay: an entry cannot return this type"); }
};
template <> struct Result<void> { typedef void described; };
template <class _T> struct Result<_T, if_number<_T>> {
    typedef _T described;
    static void give(_T __value) { return_number(&__value); }
};

// Reads the parameters one at a time, because the arguments of a call are evaluated in any order.
template <class _R, class... _Left> struct Caller {
    template <class _F, class... _Read> static void call(_F __function, _Read&&... __read) {
        Result<bare_t<_R>>::give(__function(static_cast<_Read&&>(__read)...));
    }
};
template <> struct Caller<void> {
    template <class _F, class... _Read> static void call(_F __function, _Read&&... __read) {
        __function(static_cast<_Read&&>(__read)...);
    }
};
template <class _R, class _Next, class... _Left> struct Caller<_R, _Next, _Left...> {
    template <class _F, class... _Read> static void call(_F __function, _Read&&... __read) {
        bare_t<_Next> __next = Parameter<bare_t<_Next>>::read();
        Caller<_R, _Left...>::call(__function, static_cast<_Read&&>(__read)..., static_cast<_Next&&>(__next));
    }
};
template <class _R, class... _A> void call(_R (*__function)(_A...)) {
    asm("" : "+l"(__function));  // or it would be inlined, and so compiled twice
    Caller<_R, _A...>::call(__function);
}

// The kernel that the interpreter starts. Its symbol spells out the entry's result and parameters, and their sizes.
template <int _Number> struct Entry;
template <size_t...> struct Sizes {};
template <int _Number, class _Sizes, class _Signature> __global__ void start() { Entry<_Number>::call(); }
template <int _Number, class _R, class... _A> void* instantiate(_R (*)(_A...)) {
    typedef void _Signature(typename Result<bare_t<_R>>::described*, typename Parameter<bare_t<_A>>::described...);
    return (void*)&start<_Number, Sizes<sizeof(bare_t<_A>)...>, _Signature>;
}
}

// The C library. Its names, and the runtime's, are given a prefix by macros, so that they do not meet NVRTC's own.
struct FILE;
#define stdout ((FILE*)1)
#define stderr ((FILE*)2)
template <class... _A> int fprintf(FILE*, const char* __format, _A... __a) { return printf(__format, __a...); }
template <class... _A> int snprintf(char* __to, size_t __size, const char* __format, _A... __a) {
    __launchbay::begin_string();
    printf(__format, __a...);
    return __launchbay::end_string(__to, __size);
}
template <class... _A> int sprintf(char* __to, const char* __format, _A... __a) {
    return snprintf(__to, ~size_t(0) / 2, __format, __a...);
}
inline int puts(const char* __text) { return printf("%s\n", __text); }
inline int fputs(const char* __text, FILE*) { return printf("%s", __text); }
inline int fflush(FILE*) { return 0; }
[[noreturn]] void exit(int);
[[noreturn]] void abort();
void* memcpy(void*, const void*, size_t);
void* memmove(void*, const void*, size_t);
void* memset(void*, int, size_t);
inline void* calloc(size_t __count, size_t __size) { return memset(malloc(__count * __size), 0, __count * __size); }
inline int __builtin_clz(unsigned __value) { return __clz(__value); }
inline int __builtin_clzll(unsigned long long __value) { return __clzll(__value); }
inline int __builtin_ctz(unsigned __value) { return __ffs(__value) - 1; }
inline int __builtin_ctzll(unsigned long long __value) { return __ffsll(__value) - 1; }
inline int __builtin_popcount(unsigned __value) { return __popc(__value); }
inline int __builtin_popcountll(unsigned long long __value) { return __popcll(__value); }

// Functions that are not correctly rounded are the host's, so that ceil(log2(n)) is what it would be there.
#define __LAUNCHBAY_HOST_MATH_1(name, single) \
    double name(double); \
    float single(float); \
    inline float name(float __a) { return single(__a); } \
    template <class _A, __launchbay::if_number<_A> = 0> double name(_A __a) { return name(double(__a)); } \
    namespace std { using ::name; using ::single; }
#define __LAUNCHBAY_HOST_SINCOS \
    inline void sincos(double __a, double* __sine, double* __cosine) { *__sine = sin(__a), *__cosine = cos(__a); } \
    inline void sincosf(float __a, float* __sine, float* __cosine) { *__sine = sinf(__a), *__cosine = cosf(__a); } \
    inline void sincos(float __a, float* __sine, float* __cosine) { sincosf(__a, __sine, __cosine); }
#define __LAUNCHBAY_HOST_MATH_2(name, single) \
    double name(double, double); \
    float single(float, float); \
    inline float name(float __a, float __b) { return single(__a, __b); } \
    template <class _A, class _B, __launchbay::if_number<_A> = 0, __launchbay::if_number<_B> = 0> \
    double name(_A __a, _B __b) { return name(double(__a), double(__b)); } \
    namespace std { using ::name; using ::single; }
