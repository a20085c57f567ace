// The submodule jaxmg._native.host.
#pragma once

#include <pybind11/pybind11.h>

namespace jaxmg::host {

void Bind(pybind11::module_ module);

}  // namespace jaxmg::host
