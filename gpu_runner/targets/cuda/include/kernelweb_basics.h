// NVRTC has no C library. This is included before every kernel, and gives what nvcc's users take for granted.
// Types and values match libcu++'s, so that either may come first.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef long long intptr_t;
typedef unsigned long long uintptr_t;
typedef unsigned int uint;
typedef unsigned short ushort;

// The plan's constants are long long and indices are mostly int, a pair for which CUDA has no min or max.
#define KERNELWEB_MIXED(A, B)                                  \
  constexpr long long min(A a, B b) { return b < a ? b : a; } \
  constexpr long long max(A a, B b) { return a < b ? b : a; }
KERNELWEB_MIXED(int, long long)
KERNELWEB_MIXED(long long, int)
KERNELWEB_MIXED(unsigned, long long)
KERNELWEB_MIXED(long long, unsigned)
#undef KERNELWEB_MIXED

#define INFINITY (__builtin_bit_cast(float, 0x7f800000))
#define HUGE_VALF (__builtin_bit_cast(float, 0x7f800000))
#define HUGE_VAL (__builtin_bit_cast(double, 0x7ff0000000000000))
#define NAN (__builtin_bit_cast(float, 0x7fc00000))
#define FLT_MAX 3.402823466e+38f
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-7f
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.220446049250313e-16
#define INT_MAX 2147483647
#define INT_MIN (-2147483647 - 1)
#define UINT_MAX 4294967295u
#define LLONG_MAX 9223372036854775807ll
#define LLONG_MIN (-9223372036854775807ll - 1)
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN
#define UINT64_MAX 18446744073709551615ull
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LN2 0.6931471805599453
#define M_PI 3.141592653589793
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
