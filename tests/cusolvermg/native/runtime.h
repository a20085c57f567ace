// The functions of the imitated CUDA runtime that other parts of the double call.
#pragma once

#include <cstddef>

constexpr int kHostToDevice = 1, kDeviceToHost = 2;
constexpr unsigned kNonBlocking = 1;

extern "C" {
int cudaGetDeviceCount(int* count);
int cudaSetDevice(int device);
int cudaStreamCreateWithFlags(void** stream, unsigned flags);
int cudaStreamSynchronize(void* stream);
int cudaStreamDestroy(void* stream);
int cudaMalloc(void** memory, size_t bytes);
int cudaFree(void* memory);
int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, void* stream);
}
