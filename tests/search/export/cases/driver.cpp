// A stand-in for libcuda that writes down what it is asked. Built against NVIDIA's own cuda.h, so it reads
// its arguments, and names its functions and constants, exactly as the driver does.
#include <cuda.h>

#include <cstdint>
#include <cstring>
#include <sstream>

static std::ostringstream calls;
static std::string taken;
static int contexts = 0;
static CUresult load_result = CUDA_SUCCESS;
static const auto CONTEXT = (CUcontext)0x7100000001;
static const auto MODULE = (CUmodule)0x7200000002;
static const auto FUNCTION = (CUfunction)0x7300000003;

static CUresult check(bool holds) { return holds && contexts == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

static CUresult launch(const char* kind, CUfunction function, const unsigned (&sizes)[7], CUstream stream, void** params) {
    calls << kind;
    for (unsigned size : sizes) calls << " " << size;
    calls << " stream " << (uintptr_t)stream << " args";
    for (int at = 0; at < 4; ++at) calls << " " << *(uint64_t*)params[at];
    calls << "\n";
    return check(function == FUNCTION);
}

extern "C" {
const char* take_calls() {
    taken = calls.str() + (contexts ? "a context is left current\n" : "");
    calls.str("");
    return taken.c_str();
}
void refuse_modules(int refuse) { load_result = refuse ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_SUCCESS; }

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char** text) {
    *text = error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "no kernel image is available" : "invalid argument";
    return CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = 40 + ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    strncpy(name, device == 40 ? "Test GPU" : "Other GPU", length);
    return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    return *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : -1, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = CONTEXT, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return ++contexts, check(context == CONTEXT); }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = CONTEXT, --contexts, CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    *module = MODULE;
    return load_result ? load_result : check(!memcmp(image, "\177ELF", 4));
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return *function = FUNCTION, check(module == MODULE && !strcmp(name, "affine"));
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) calls << "allow shared " << value << "\n";
    return check(function == FUNCTION);
}
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void** params, void** extra) {
    return extra ? CUDA_ERROR_INVALID_VALUE : launch("launch", function, {gx, gy, gz, bx, by, bz, shared}, stream, params);
}
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                   unsigned by, unsigned bz, unsigned shared, CUstream stream, void** params) {
    return launch("cooperative", function, {gx, gy, gz, bx, by, bz, shared}, stream, params);
}
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType dtype, cuuint32_t rank, void* address,
                                const cuuint64_t* dims, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    calls << "map " << dims[0] << " " << dims[1] << " stride " << strides[0] << " box " << box[0] << " " << box[1] << "\n";
    map->opaque[0] = (uintptr_t)address + 1;
    return check((uintptr_t)map % alignof(CUtensorMap) == 0 && dtype == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 && rank == 2 &&
                 steps[0] == 1 && steps[1] == 1 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                 swizzle == CU_TENSOR_MAP_SWIZZLE_128B && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
}
