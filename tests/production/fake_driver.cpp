// Stands in for libcuda.so.1. FAKE_CUDA is its version; CUDA_VISIBLE_DEVICES names one of two GPUs.
#include <cstdlib>
#include <cstring>

static int visible() {
    const char* text = getenv("CUDA_VISIBLE_DEVICES");
    return text ? atoi(text) : 0;
}

extern "C" {
int cuInit(unsigned) { return visible() < 2 ? 0 : 100; }
int cuDriverGetVersion(int* version) { return *version = atoi(getenv("FAKE_CUDA")), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int) { return strncpy(name, "Fake L40S", size), 0; }
int cuDeviceGetUuid_v2(char* uuid, int) { return memset(uuid, 0x10 + visible(), 16), 0; }
int cuGetErrorString(int, const char** text) { return *text = "no CUDA-capable device is detected", 0; }
}
