#include "cuda/bindings.h"

#include <pybind11/stl.h>

#include "cuda/compile.h"
#include "cuda/handlers.h"
#include "cuda/queue.h"
#include "ffi/capsules.h"

namespace jaxmg::cuda {

namespace py = pybind11;

void Bind(py::module_ module) {
  module.def("load", LoadLibraries, py::arg("driver"), py::arg("blas"), py::arg("solver"));
  module.def("architectures", Architectures);
  module.def("loads_eagerly", LoadsEagerly);
  module.def("has_tensor_core_kernels", HasTensorCoreKernels);
  module.def("allow_tensor_cores", AllowTensorCores);
  module.def("install_image", InstallImage);
  module.def("set_stream_timeout", SetStreamTimeout);
  module.def("sources", DeviceSources);
  module.def("waiting_handlers", [] { return Capsules(WaitingHandlers()); });
  module.def("launching_handlers", [] { return Capsules(LaunchingHandlers()); });

  py::class_<Compiler>(module, "Compiler", py::module_local())
      .def(py::init<const std::string&>(), py::arg("path"))
      .def("version",
           [](const Compiler& self) {
             std::pair<int, int> version;
             self.nvrtcVersion(&version.first, &version.second);
             return version;
           })
      .def("compile", [](const Compiler& self, const std::vector<std::string>& options) {
        const Compiled compiled = (py::gil_scoped_release(), Compile(self, options));
        return py::make_tuple(py::bytes(compiled.image), compiled.log);
      });
}

}  // namespace jaxmg::cuda
