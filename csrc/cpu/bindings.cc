#include "cpu/bindings.h"

#include "cpu/blas_threads.h"
#include "cpu/handlers.h"
#include "cpu/level3.h"
#include "ffi/capsules.h"

namespace jaxmg::cpu {
namespace {

namespace py = pybind11;

// SciPy publishes the address of each routine in a capsule, for Cython modules to import.
void LoadLapack() {
  const py::module_ blas = py::module_::import("scipy.linalg.cython_blas");
  const py::module_ lapack = py::module_::import("scipy.linalg.cython_lapack");
  py::dict capsules;
  for (const py::module_& module : {blas, lapack})
    capsules.attr("update")(module.attr("__pyx_capi__"));

  for (int routine = 0; routine < kRoutineCount; ++routine) {
    for (size_t type = 0; type < kTypePrefixes.size(); ++type) {
      const std::string name = kTypePrefixes[type] + std::string(kRoutineNames[routine]);
      routine_addresses[routine][type] = py::capsule(capsules[name.c_str()]).get_pointer();
    }
  }
  // A capsule's name is the signature. A build for 64-bit integers would misread every size.
  if (std::string(py::capsule(capsules["dlarfg"]).name()).find("(int *") == std::string::npos) {
    throw std::runtime_error("jaxmg needs a SciPy whose cython_lapack has 32-bit integers.");
  }
}

}  // namespace

void Bind(py::module_ module) {
  module.def("load_lapack", LoadLapack);
  module.def("control_blas_threads", ControlBlasThreads);
  module.def("prefer_own_products", [](bool on) { return prefers_own_products.exchange(on); });
  module.def("uses_own_products", UsesOwnProducts);
  module.def("handlers", [] {
    HandlerTable handlers = DenseHandlers();
    handlers.merge(MergeHandlers());
    handlers.merge(PassHandlers());
    handlers.merge(ChainHandlers());
    handlers.merge(SchurHandlers());
    return Capsules(handlers);
  });
}

}  // namespace jaxmg::cpu
