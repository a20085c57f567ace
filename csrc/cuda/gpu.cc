#include "cuda/gpu.h"

#include <atomic>
#include <utility>

#include "cuda/device/kernels.h"

namespace jaxmg::cuda {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<Context, Gpu> gpus;
  std::map<std::pair<int, int>, std::string> images;  // by type and architecture
};

std::atomic<bool> forbids_tensor_cores[4];  // by type

Registry& TheRegistry() {
  static auto& registry = *new Registry;
  return registry;
}

int AttributeOf(int device, Attribute attribute) {
  int value = 0;
  Cuda().cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

int ArchitectureOf(int device) {
  return 10 * AttributeOf(device, Attribute::kMajor) + AttributeOf(device, Attribute::kMinor);
}

const std::string& ImageFor(int type, int architecture) {
  Registry& registry = TheRegistry();
  std::lock_guard lock(registry.mutex);
  const auto found = registry.images.find({type, architecture});
  if (found == registry.images.end()) {
    Fail("this process has built no kernels of this type for sm_", architecture);
  }
  return found->second;
}

// Sets `kept` only on success, so that a later call can try again.
template <class Handle>
void CreateOnce(Handle& kept, const auto& create) {
  if (kept) return;
  Handle created = nullptr;
  create(&created);
  kept = created;
}

}  // namespace

std::set<int> Architectures() {
  Cuda().cuInit(0);
  int count = 0;
  Cuda().cuDeviceGetCount(&count);
  std::set<int> architectures;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    Cuda().cuDeviceGet(&device, ordinal);
    architectures.insert(ArchitectureOf(device));
  }
  return architectures;
}

bool LoadsEagerly() {
  Cuda().cuInit(0);
  LoadingMode mode{};
  Cuda().cuModuleGetLoadingMode(&mode);
  return mode == LoadingMode::kEager;
}

bool HasTensorCoreKernels(int type, int architecture) {
  const bool has_64_bits = type % 2 == 1;
  return has_64_bits && (architecture == 80 || architecture == 90 || architecture == 100);
}

void AllowTensorCores(int type, bool allowed) { forbids_tensor_cores[type] = !allowed; }

void InstallImage(int type, int architecture, std::string image) {
  Registry& registry = TheRegistry();
  std::lock_guard lock(registry.mutex);
  registry.images.try_emplace({type, architecture}, std::move(image));  // a module may refer to it
}

Gpu& Gpu::Current() {
  Context context = nullptr;
  Cuda().cuCtxGetCurrent(&context);
  Require(context != nullptr, "no CUDA context is current");
  Registry& registry = TheRegistry();
  std::lock_guard lock(registry.mutex);
  return registry.gpus[context];
}

std::unique_lock<std::mutex> Gpu::Lock() {
  std::unique_lock lock(mutex_);
  CreateOnce(blas_, Cuda().cublasCreate_v2);
  CreateOnce(solver_, Cuda().cusolverDnCreate);
  CreateOnce(event_, [](Event* event) { Cuda().cuEventCreate(event, kEventWithoutTiming); });
  CreateOnce(pinned_, [](int32_t** memory) {
    void* bytes = nullptr;
    Cuda().cuMemAllocHost_v2(&bytes, kPinnedEntries * sizeof(int32_t));
    *memory = static_cast<int32_t*>(bytes);
  });
  return lock;
}

const LoadedKernel& Gpu::Kernel(int type, std::string_view name) {
  return KernelsOf(type).at(name);
}

bool Gpu::UsesTensorCores(int type) {
  return KernelsOf(type).contains("ApplyBundles") && !forbids_tensor_cores[type];
}

const Gpu::Kernels& Gpu::KernelsOf(int type) {
  if (kernels_[type].empty()) kernels_[type] = Load(type);
  return kernels_[type];
}

Gpu::Kernels Gpu::Load(int type) const {
  int device = 0;
  Cuda().cuCtxGetDevice(&device);
  const int multiprocessors = AttributeOf(device, Attribute::kMultiprocessors);
  const int architecture = ArchitectureOf(device);
  Module module = nullptr;
  Cuda().cuModuleLoadData(&module, ImageFor(type, architecture).data());

  // Even where CUDA loads lazily, asking for a function loads it.
  Kernels kernels;
  const auto load = [&](const char* name, int threads, int shared_bytes) {
    LoadedKernel& kernel = kernels[name];
    Cuda().cuModuleGetFunction(&kernel.function, module, Text("jaxmg_", name).c_str());
    if (shared_bytes > 0) {
      Cuda().cuFuncSetAttribute(kernel.function, FunctionAttribute::kMostDynamicSharedBytes,
                                shared_bytes);
    }
    int each = 0;
    Cuda().cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel.function, threads,
                                                       shared_bytes);
    kernel.resident_blocks = each * multiprocessors;
  };
#define JAXMG_LOAD(Name) load(#Name, Name<double>::kThreads, kLargeSharedBytes<Name<double>>);
  JAXMG_KERNELS_OF_ALL_TYPES(JAXMG_LOAD)
  if (const bool is_real = type < 2; is_real) {
    JAXMG_KERNELS_OF_REAL_TYPES(JAXMG_LOAD)
  }
  if (HasTensorCoreKernels(type, architecture)) {
    JAXMG_KERNELS_OF_TENSOR_CORES(JAXMG_LOAD)
  }
#undef JAXMG_LOAD
  return kernels;
}

}  // namespace jaxmg::cuda
