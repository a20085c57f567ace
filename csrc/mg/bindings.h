// The submodule jaxmg._native.mg.
#pragma once

#include <pybind11/pybind11.h>

namespace jaxmg::mg {

void Bind(pybind11::module_ module);

}  // namespace jaxmg::mg
