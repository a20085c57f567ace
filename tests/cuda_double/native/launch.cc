// The driver's modules and launches.
#include <cstdio>

#include "driver.h"
#include "kernels.h"
#include "log.h"
#include "visit.h"

namespace imitation {
namespace {

struct Module {
  int device;
  char type;
  bool has_tensor_core_kernels;
};

struct Function {
  int device;
  const Kernel* kernel;
  size_t most_shared_bytes = kSharedBytes;  // of the dynamic kind
};

struct Shape {
  unsigned x, y, z;
};

Objects<Module>& modules = *new Objects<Module>("module");
Objects<Function>& functions = *new Objects<Function>("function");

Function& FunctionOf(void* handle) {
  Function& function = functions.Find(handle);
  Require(function.device == Visit::Current().device(), "the function is of another context");
  return function;
}

void CheckBlock(const Function& function, Shape block, size_t dynamic_shared_bytes) {
  const Kernel& kernel = *function.kernel;
  Require(block.x == unsigned(kernel.threads) && block.y == 1 && block.z == 1, "a block of ",
          kernel.name, " must be a row of ", kernel.threads, " threads");
  Require(dynamic_shared_bytes == kernel.shared_bytes, kernel.name, " takes ", kernel.shared_bytes,
          " bytes of dynamic shared memory");
  Require(dynamic_shared_bytes <= function.most_shared_bytes,
          "so much shared memory must be asked for");
}

int Launch(void* function, Shape grid, Shape block, unsigned dynamic_shared_bytes, void* stream,
           void** parameters, bool cooperative) {
  Visit& visit = Visit::On(stream);
  const Kernel& kernel = *FunctionOf(function).kernel;
  CheckBlock(FunctionOf(function), block, dynamic_shared_bytes);
  Require(0 < grid.x && grid.x < (1u << 31) && grid.y == 1 && grid.z == 1,
          "the grid must be a row of 1 to 2^31 - 1 blocks");
  Require(cooperative || !kernel.waits, kernel.name, " needs a cooperative launch");
  Require(!cooperative || int(grid.x) <= Multiprocessors() * BlocksPerMultiprocessor(), grid.x,
          " blocks of ", kernel.name, " cannot all be resident");
  CheckHostPointer("the table of parameters", parameters, alignof(void*));
  CheckHostPointer("the parameter", parameters[0], alignof(void*));
  const BoundKernel bound = kernel.bind(parameters[0], grid.x);
  CheckExtents(bound.extents);
  if (const int fault = Announce(kernel.name)) return fault;
  LogLaunch(grid.x, bound.extents);
  if (visit.dry()) return 0;

  const Grid plan{.blocks = int(grid.x),
                  .threads = kernel.threads,
                  .cooperative = cooperative,
                  .seed = uint64_t(Setting("seed")),
                  .large_shared_bytes = dynamic_shared_bytes,
                  .stalled_block = cooperative ? int(Setting("stalled_block", -1)) : -1};
  const bool corrupts = Setting(std::string("corrupt_") + kernel.name);
  visit.Enqueue(kernel.name, [=] {
    bound.check_start();
    RunGrid(plan, bound.thread);
    if (corrupts) bound.corrupt();
  });
  return 0;
}

}  // namespace

EXPORT int cuModuleLoadData(void** module, const void* image) {
  return EnterDriver(__func__, [&] {
    const int device = Visit::Current().device();
    char type = 0;
    int architecture = 0, tensor_cores = 0;
    Require(std::sscanf(static_cast<const char*>(image), kImageFormat, &type, &architecture,
                        &tensor_cores) == 3,
            "the image is not one that the double compiled");
    Require(architecture == Architecture(), "the image is for sm_", architecture,
            ", and the device is sm_", Architecture());
    *module = modules.Add(std::make_unique<Module>(device, type, tensor_cores));
    return 0;
  });
}

EXPORT int cuModuleGetFunction(void** function, void* handle, const char* name) {
  return EnterDriver(__func__, [&] {
    const Module& module = modules.Find(handle);
    Require(module.device == Visit::Current().device(), "the module is of another context");
    for (const Kernel& kernel : KernelsOfModule(module.type, module.has_tensor_core_kernels)) {
      if (std::string("jaxmg_") + kernel.name != name) continue;
      *function = functions.Add(std::make_unique<Function>(module.device, &kernel));
      return 0;
    }
    Violate("the module has no function ", name);
  });
}

EXPORT int cuFuncSetAttribute(void* function, int attribute, int value) {
  return EnterDriver(__func__, [&] {
    enum { kMaxDynamicSharedSizeBytes = 8 };
    Require(attribute == kMaxDynamicSharedSizeBytes, "the double does not know that attribute");
    Require(0 <= value && size_t(value) <= kLargeSharedBytes, "an A100 has less shared memory");
    FunctionOf(function).most_shared_bytes = value;
    return 0;
  });
}

EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* function, int threads,
                                                       size_t dynamic_shared_bytes) {
  return EnterDriver(__func__, [&] {
    CheckBlock(FunctionOf(function), {unsigned(threads), 1, 1}, dynamic_shared_bytes);
    *blocks = BlocksPerMultiprocessor();
    return 0;
  });
}

EXPORT int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned dynamic_shared_bytes, void* stream, void** parameters,
                          void** extra) {
  return EnterDriver(__func__, [&] {
    Require(!extra, "the double takes no extra options");
    return Launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                  dynamic_shared_bytes, stream, parameters, false);
  });
}

EXPORT int cuLaunchCooperativeKernel(void* function, unsigned grid_x, unsigned grid_y,
                                     unsigned grid_z, unsigned block_x, unsigned block_y,
                                     unsigned block_z, unsigned dynamic_shared_bytes, void* stream,
                                     void** parameters) {
  return EnterDriver(__func__, [&] {
    return Launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                  dynamic_shared_bytes, stream, parameters, true);
  });
}

}  // namespace imitation
