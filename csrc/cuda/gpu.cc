#include "cuda/gpu.h"

#include <utility>

#include "cuda/device/kernels.h"

namespace jaxmg::cuda {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<Context, Gpu> gpus;
  std::map<std::pair<int, int>, std::string> images;  // by type and architecture
};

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
  if (kernels_[type].empty()) kernels_[type] = Load(type);
  return kernels_[type].at(name);
}

Gpu::Kernels Gpu::Load(int type) const {
  int device = 0;
  Cuda().cuCtxGetDevice(&device);
  const int multiprocessors = AttributeOf(device, Attribute::kMultiprocessors);
  Module module = nullptr;
  Cuda().cuModuleLoadData(&module, ImageFor(type, ArchitectureOf(device)).data());

  // Even where CUDA loads lazily, asking for a function loads it.
  Kernels kernels;
  const auto load = [&](const char* name, int threads) {
    LoadedKernel& kernel = kernels[name];
    Cuda().cuModuleGetFunction(&kernel.function, module, Text("jaxmg_", name).c_str());
    int each = 0;
    Cuda().cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel.function, threads, 0);
    kernel.resident_blocks = each * multiprocessors;
  };
#define JAXMG_LOAD(Name) load(#Name, Name<float>::kThreads);
  JAXMG_KERNELS_OF_ALL_TYPES(JAXMG_LOAD)
  if (const bool is_real = type < 2; is_real) {
    JAXMG_KERNELS_OF_REAL_TYPES(JAXMG_LOAD)
  }
#undef JAXMG_LOAD
  return kernels;
}

}  // namespace jaxmg::cuda
