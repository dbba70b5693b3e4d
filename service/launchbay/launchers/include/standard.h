// Provides: vector optional nullopt nullopt_t make_optional string to_string ostream ostringstream stringstream
// Provides: cout cerr clog endl flush exception runtime_error invalid_argument logic_error out_of_range
// Provides: length_error domain_error bad_alloc accumulate fill fill_n copy iota reverse sort max_element min_element
// Provides: mutex lock_guard scoped_lock once_flag call_once
// Provides: multiplies plus exit abort fprintf snprintf sprintf puts fflush memcpy memmove memset calloc
// The parts of the standard library that launchers use and kernels cannot.
namespace std {
using ::exit; using ::abort; using ::fprintf; using ::snprintf; using ::sprintf; using ::puts; using ::fflush;
using ::memcpy; using ::memmove; using ::memset; using ::calloc;

// ---- Text

struct string : __launchbay::Text {
    constexpr string() : Text{0} {}
    string(const char* __text) : Text(__launchbay::text(__text)) {}
    explicit string(Text __text) : Text(__text) {}
    const char* c_str() const { return characters(*this); }
    const char* data() const { return c_str(); }
    size_t size() const;
    size_t length() const { return size(); }
    bool empty() const { return !size(); }
    int compare(string) const;
    string& operator+=(const string& __more) { return *this = string(join(*this, __more)); }
    friend string operator+(string __a, const string& __b) { return __a += __b; }
    friend bool operator==(const string& __a, const string& __b) { return !__a.compare(__b); }
    friend bool operator!=(const string& __a, const string& __b) { return __a.compare(__b); }
};
string to_string(double);
inline string to_string(float __value) { return to_string(double(__value)); }
template <class _T> string to_string(_T __value) { return string(__launchbay::text(+__value)); }

namespace __streams {
using __launchbay::text;
template <class _T> __launchbay::Text written(const _T& __value) { return exact(text(__value)); }
}
struct ostream {
    bool __prints;
    string __held;
    template <class _T> ostream& operator<<(const _T& __value) {
        __launchbay::Text __text = __streams::written(__value);
        __prints ? print(__text) : void(__held += string(__text));
        return *this;
    }
    ostream& operator<<(ostream& (*__manipulator)(ostream&)) { return __manipulator(*this); }
};
struct ostringstream : ostream {
    ostringstream() : ostream{false} {}
    string str() const { return __held; }
};
typedef ostringstream stringstream;
static ostream cout{true}, cerr{true}, clog{true};
inline ostream& endl(ostream& __stream) { return __stream << "\n"; }
inline ostream& flush(ostream& __stream) { return __stream; }

struct exception : __launchbay::Exception { exception() : Exception{__launchbay::text("std::exception")} {} };
struct bad_alloc : exception {};
struct runtime_error : exception { explicit runtime_error(const string& __message) { __what = __message; } };
struct logic_error : exception { explicit logic_error(const string& __message) { __what = __message; } };
struct invalid_argument : logic_error { using logic_error::logic_error; };
struct out_of_range : logic_error { using logic_error::logic_error; };
struct length_error : logic_error { using logic_error::logic_error; };
struct domain_error : logic_error { using logic_error::logic_error; };

// ---- Containers

struct nullopt_t { explicit constexpr nullopt_t(int) {} };
constexpr nullopt_t nullopt{0};
template <class _T> struct optional {
    _T __value{};
    bool __present = false;
    constexpr optional() {}
    constexpr optional(nullopt_t) {}
    template <class _U, class = decltype(_T(*(_U*)0))> constexpr optional(const _U& __given) : __value(__given), __present(true) {}
    constexpr bool has_value() const { return __present; }
    explicit constexpr operator bool() const { return __present; }
    _T& value() const {
        if (!__present) __launchbay::thrown(__launchbay::text("bad optional access"));
        return const_cast<_T&>(__value);
    }
    _T& operator*() const { return value(); }
    _T* operator->() const { return &value(); }
    template <class _U> _T value_or(const _U& __other) const { return __present ? __value : _T(__other); }
    void reset() { __present = false; }
    bool operator==(nullopt_t) const { return !__present; }
    bool operator!=(nullopt_t) const { return __present; }
    template <class _U, __launchbay::if_number<_U> = 0> bool operator==(_U __other) const { return __present && __value == __other; }
    template <class _U, __launchbay::if_number<_U> = 0> bool operator!=(_U __other) const { return !(*this == __other); }
};
template <class _T> optional<_T> make_optional(const _T& __value) { return __value; }

template <class _T> class vector {
    _T* __items = nullptr;
    size_t __size = 0, __capacity = 0;

public:
    typedef _T value_type, *iterator;
    typedef const _T* const_iterator;
    typedef size_t size_type;
    constexpr vector() {}
    explicit vector(size_t __count) { resize(__count); }
    vector(size_t __count, const _T& __value) { resize(__count, __value); }
    template <class _U> vector(_U* __first, _U* __last) { insert(end(), __first, __last); }
    vector(initializer_list<_T> __list) : vector(__list.begin(), __list.end()) {}
    vector(const vector& __other) : vector(__other.begin(), __other.end()) {}
    vector(vector&& __other) { swap(__other); }
    vector& operator=(vector __other) { return swap(__other), *this; }
    ~vector() { clear(), free(__items); }
    void swap(vector& __other) {
        _T* __old = __items;
        size_t __old_size = __size, __old_capacity = __capacity;
        __items = __other.__items, __size = __other.__size, __capacity = __other.__capacity;
        __other.__items = __old, __other.__size = __old_size, __other.__capacity = __old_capacity;
    }
    size_t size() const { return __size; }
    bool empty() const { return !__size; }
#define __LAUNCHBAY_ACCESS(C) \
    C _T* data() C { return __items; } \
    C _T* begin() C { return __items; } \
    C _T* end() C { return __items + __size; } \
    C _T& front() C { return at(0); } \
    C _T& back() C { return at(__size - 1); } \
    C _T& operator[](size_t __index) C { return __items[__index]; } \
    C _T& at(size_t __index) C { \
        if (__index >= __size) __launchbay::thrown(__launchbay::text("the index is outside the vector")); \
        return __items[__index]; \
    }
    __LAUNCHBAY_ACCESS()
    __LAUNCHBAY_ACCESS(const)
    __noinline__ void reserve(size_t __count) {
        if (__count <= __capacity) return;
        __capacity = __count < 2 * __capacity + 8 ? 2 * __capacity + 8 : __count;
        _T* __moved = (_T*)malloc(__capacity * sizeof(_T));
        if (__is_trivially_copyable(_T)) memcpy((void*)__moved, __items, __size * sizeof(_T));
        else for (size_t __i = 0; __i < __size; ++__i) new (__moved + __i) _T((_T&&)__items[__i]), __items[__i].~_T();
        free(__items);
        __items = __moved;
    }
    void push_back(_T __value) {
        if (__size == __capacity) reserve(__size + 1);
        new (__items + __size++) _T((_T&&)__value);
    }
    template <class... _A> void emplace_back(_A&&... __a) { push_back(_T(static_cast<_A&&>(__a)...)); }
    void pop_back() { __items[--__size].~_T(); }
    void clear() { while (__size) pop_back(); }
    void resize(size_t __count) {
        if constexpr (__is_trivially_constructible(_T)) resize(__count, _T());
        else {
            for (reserve(__count); __size < __count; ++__size) new (end()) _T();
            while (__size > __count) pop_back();
        }
    }
    __noinline__ void resize(size_t __count, _T __value) {
        reserve(__count);
        while (__size > __count) pop_back();
        // Doubling what is there takes far fewer instructions than writing each element.
        for (size_t __start = __size, __more; __size < __count; __size += __more) {
            __more = __size - __start < __count - __size ? __size - __start : __count - __size;
            if (__more && __is_trivially_copyable(_T)) memcpy((void*)end(), __items + __start, __more * sizeof(_T));
            else new (end()) _T(__value), __more = 1;
        }
    }
    void assign(size_t __count, _T __value) { clear(), resize(__count, __value); }
    __noinline__ _T* insert(const _T* __at, _T __value) {
        size_t __index = __at - __items;
        push_back(__value);
        for (size_t __i = __size - 1; __i > __index; --__i) __items[__i] = __items[__i - 1];
        return &(__items[__index] = __value);
    }
    template <class _U> __noinline__ void insert(const _T* __at, _U* __first, _U* __last) {
        for (; __first != __last; ++__first) __at = insert(__at, _T(*__first)) + 1;
    }
    void insert(const _T* __at, initializer_list<_T> __list) { insert(__at, __list.begin(), __list.end()); }
    _T* erase(const _T* __at) { return erase(__at, __at + 1); }
    __noinline__ _T* erase(const _T* __first, const _T* __last) {
        for (_T* __to = (_T*)__first; __to + (__last - __first) != end(); ++__to) __to[0] = __to[__last - __first];
        for (; __last != __first; --__last) pop_back();
        return (_T*)__first;
    }
    bool operator==(const vector& __other) const {
        size_t __i = 0;
        while (__size == __other.__size && __i < __size && __items[__i] == __other[__i]) ++__i;
        return __i == __size && __i == __other.__size;
    }
    bool operator!=(const vector& __other) const { return !(*this == __other); }
    friend __launchbay::Text text(const vector& __all) {  // as PyTorch's headers write one
        string __held;
        for (size_t __i = 0; __i < __all.__size && __i <= 100; ++__i) {
            __held += __i ? " " : "";
            __held += __i < 100 ? string(__streams::written(__all[__i])) : "...";
        }
        return __held;
    }
};

// ---- There is one thread

struct mutex { void lock() {} void unlock() {} };
template <class _M> struct lock_guard { explicit lock_guard(_M&) {} };
template <class... _M> struct scoped_lock { explicit scoped_lock(_M&...) {} };
struct once_flag { bool __called = false; };
template <class _F, class... _A> void call_once(once_flag& __flag, _F&& __function, _A&&... __a) {
    if (!__flag.__called) __function(static_cast<_A&&>(__a)...);
    __flag.__called = true;
}

// ---- Algorithms

template <class _T = void> struct plus { _T operator()(_T __a, _T __b) const { return __a + __b; } };
template <class _T = void> struct multiplies { _T operator()(_T __a, _T __b) const { return __a * __b; } };
template <> struct multiplies<void> {
    template <class _A, class _B> auto operator()(_A __a, _B __b) const -> decltype(__a * __b) { return __a * __b; }
};
template <class _I, class _T, class _F> _T accumulate(_I __at, _I __end, _T __total, _F __combine) {
    while (__at != __end) __total = __combine(__total, *__at++);
    return __total;
}
template <class _I, class _T> _T accumulate(_I __at, _I __end, _T __total) {
    while (__at != __end) __total = __total + *__at++;
    return __total;
}
template <class _I, class _T> void fill(_I __at, _I __end, const _T& __value) { while (__at != __end) *__at++ = __value; }
template <class _I, class _T> void fill_n(_I __at, size_t __count, const _T& __value) { fill(__at, __at + __count, __value); }
template <class _I, class _T> void iota(_I __at, _I __end, _T __value) { while (__at != __end) *__at++ = __value++; }
template <class _I, class _O> _O copy(_I __at, _I __end, _O __to) {
    while (__at != __end) *__to++ = *__at++;
    return __to;
}
template <class _T> void reverse(_T* __at, _T* __end) {
    for (; __at != __end && __at != --__end; ++__at) {
        _T __first = *__at;
        *__at = *__end, *__end = __first;
    }
}
// Up to 16 elements, libstdc++ too keeps the order of those that compare equal.
template <class _T, class _Less> void sort(_T* __begin, _T* __end, _Less __less) {
    for (_T* __next = __begin; __next != __end; ++__next) {
        _T __value = *__next, *__at = __next;
        for (; __at != __begin && __less(__value, __at[-1]); --__at) *__at = __at[-1];
        *__at = __value;
        if (__end - __begin <= 16 || __at == __begin || __less(__at[-1], __value)) continue;
        if constexpr (__launchbay::is_number<_T>::value) if (__at[-1] == __value) continue;
        __launchbay::unsupported("std::sort leaves the order of these equal elements open. Break the tie.");
    }
}
template <class _T> void sort(_T* __begin, _T* __end) {
    sort(__begin, __end, [](const _T& __a, const _T& __b) { return __a < __b; });
}
template <class _I> _I max_element(_I __best, _I __end) {
    for (_I __at = __best; __at != __end; ++__at) if (*__best < *__at) __best = __at;
    return __best;
}
template <class _I> _I min_element(_I __best, _I __end) {
    for (_I __at = __best; __at != __end; ++__at) if (*__at < *__best) __best = __at;
    return __best;
}
}

namespace __launchbay {
template <class _T> struct Parameter<std::vector<_T>, false> {
    typedef ListOf<typename Parameter<_T>::described> described;
    static std::vector<_T> read() {
        std::vector<_T> __list;
        for (long __left = Parameter<long>::read(); __left; --__left) __list.push_back(Parameter<_T>::read());
        return __list;
    }
};
#ifdef __LAUNCHBAY_TUPLES
// A tuple, pair or array is sent as a list, so its elements have one type.
template <class _Whole, class _T, size_t _Count> struct Elements {
    typedef ListOf<typename Parameter<_T>::described> described;
    template <size_t... _I> static _Whole __from(const std::vector<_T>& __list, ::cuda::std::index_sequence<_I...>) {
        if (__list.size() != _Count) fail(concatenate("an argument has ", __list.size(), " elements, and needs ", _Count));
        return {__list[_I]...};
    }
    static _Whole read() { return __from(Parameter<std::vector<_T>>::read(), ::cuda::std::make_index_sequence<_Count>()); }
};
template <class _T, class... _Same> struct Parameter<::cuda::std::tuple<_T, _Same...>, false>
    : Elements<::cuda::std::tuple<_T, _Same...>, _T, 1 + sizeof...(_Same)> {
    static_assert((::cuda::std::is_same_v<_T, _Same> && ...), "launchbay: a tuple's elements must have one type");
};
template <class _T> struct Parameter<::cuda::std::pair<_T, _T>, false> : Elements<::cuda::std::pair<_T, _T>, _T, 2> {};
template <class _T, size_t _N> struct Parameter<::cuda::std::array<_T, _N>, false> : Elements<::cuda::std::array<_T, _N>, _T, _N> {};
#endif
template <class _T> struct Parameter<std::optional<_T>, false> {
    typedef OptionalOf<typename Parameter<_T>::described> described;
    static std::optional<_T> read() {
        if (Parameter<long>::read()) return Parameter<_T>::read();
        return std::nullopt;
    }
};
}
