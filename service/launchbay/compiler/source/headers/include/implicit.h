// What nvcc on Linux defines before any #include.
// One definition a line: a program gets the lines whose names it uses.
#define M_E 2.7182818284590452354
#define M_Ef 2.7182818284590452354f
#define M_LOG2E 1.4426950408889634074
#define M_LOG2Ef 1.4426950408889634074f
#define M_LOG10E 0.43429448190325182765
#define M_LOG10Ef 0.43429448190325182765f
#define M_LN2 0.69314718055994530942
#define M_LN2f 0.69314718055994530942f
#define M_LN10 2.30258509299404568402
#define M_LN10f 2.30258509299404568402f
#define M_PI 3.14159265358979323846
#define M_PIf 3.14159265358979323846f
#define M_PI_2 1.57079632679489661923
#define M_PI_2f 1.57079632679489661923f
#define M_PI_4 0.78539816339744830962
#define M_PI_4f 0.78539816339744830962f
#define M_SQRT2 1.41421356237309504880
#define M_SQRT2f 1.41421356237309504880f
#define M_SQRT1_2 0.70710678118654752440
#define M_SQRT1_2f 0.70710678118654752440f
#define M_1_PI 0.31830988618379067154
#define M_1_PIf 0.31830988618379067154f
#define M_2_PI 0.63661977236758134308
#define M_2_PIf 0.63661977236758134308f
#define M_2_SQRTPI 1.12837916709551257390
#define M_2_SQRTPIf 1.12837916709551257390f
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VALF __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VAL __builtin_bit_cast(double, 0x7ff0000000000000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define MAXFLOAT 3.40282347e+38F
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#define CHAR_BIT 8
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define CHAR_MIN ('\xff' < 0 ? -128 : 0)
#define CHAR_MAX ('\xff' < 0 ? 127 : 255)
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MIN (-2147483647 - 1)
#define INT_MAX 2147483647
#define UINT_MAX 4294967295U
#define LONG_MIN (-9223372036854775807L - 1)
#define LONG_MAX 9223372036854775807L
#define ULONG_MAX 18446744073709551615UL
#define LLONG_MIN (-9223372036854775807LL - 1)
#define LLONG_MAX 9223372036854775807LL
#define ULLONG_MAX 18446744073709551615ULL
#define SSIZE_MAX 9223372036854775807L
#define PATH_MAX 4096
#define BUFSIZ 8192
#define NULL 0L
#define EOF (-1)
#define RAND_MAX 2147483647
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define CLOCKS_PER_SEC 1000000L
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#define LITTLE_ENDIAN 1234
#define BIG_ENDIAN 4321
#define BYTE_ORDER 1234
#define __LITTLE_ENDIAN 1234
#define __BIG_ENDIAN 4321
#define __BYTE_ORDER 1234
#define __ORDER_LITTLE_ENDIAN__ 1234
#define __ORDER_BIG_ENDIAN__ 4321
#define __BYTE_ORDER__ 1234
#define __WORDSIZE 64
#define __SIZEOF_POINTER__ 8
#define __SIZEOF_LONG__ 8
#define __SIZEOF_INT__ 4
#define __SIZEOF_SHORT__ 2
#define __SIZEOF_LONG_LONG__ 8
#define __SIZEOF_SIZE_T__ 8
#define __SIZEOF_FLOAT__ 4
#define __SIZEOF_DOUBLE__ 8
#define __LONG_MAX__ 9223372036854775807L
#define __LONG_LONG_MAX__ 9223372036854775807LL
#define __SIZE_MAX__ 18446744073709551615UL
#define __CHAR_BIT__ 8
#define __INT_MAX__ 2147483647
#define __FLT_MAX__ 3.40282346638528859812e+38F
#define __FLT_MIN__ 1.17549435082228750797e-38F
#define __FLT_EPSILON__ 1.1920928955078125e-7F
#define __DBL_MAX__ 1.79769313486231570815e+308
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;
typedef unsigned char u_char;
typedef unsigned short u_short;
typedef unsigned int u_int;
typedef unsigned long u_long;
typedef unsigned char u_int8_t;
typedef unsigned short u_int16_t;
typedef unsigned int u_int32_t;
typedef unsigned long u_int64_t;
typedef long ssize_t;
typedef long off_t;
typedef long time_t;
typedef float float_t;
typedef double double_t;
typedef decltype(nullptr) nullptr_t;
typedef signed char __int8_t;
typedef unsigned char __uint8_t;
typedef short __int16_t;
typedef unsigned short __uint16_t;
typedef int __int32_t;
typedef unsigned int __uint32_t;
typedef long __int64_t;
typedef unsigned long __uint64_t;
#define register
#define __extension__
#define __asm__ asm
#define __asm asm
#define __builtin_inff() __builtin_bit_cast(float, 0x7f800000)
#define __builtin_huge_valf() __builtin_bit_cast(float, 0x7f800000)
#define __builtin_inf() __builtin_bit_cast(double, 0x7ff0000000000000)
#define __builtin_huge_val() __builtin_bit_cast(double, 0x7ff0000000000000)
#define __builtin_memcpy memcpy
#define __builtin_memset memset
