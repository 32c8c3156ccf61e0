#pragma once

#include <pybind11/pybind11.h>

namespace flashcaps {

// The networks and readers themselves, for export, tests and benchmarks.
void bind_internals(pybind11::module_& module);

}  // namespace flashcaps
