// What the files of flashcaps._native share.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "api/shrink.h"

namespace flashcaps {

namespace py = pybind11;
using TextSettings = std::map<std::string, std::string>;

inline auto as_tuple(const data::Geometry& geometry) {
  return std::tuple(geometry.size.height, geometry.size.width, geometry.resize);
}

// Lets other Python threads run meanwhile. What a signal handler raises is thrown once the work has wound down.
void without_lock(const std::function<void()>& work);
template <class Work>
auto unlocked(const Work& work) {
  decltype(work()) result;
  without_lock([&] { result = work(); });
  return result;
}

void bind_model(py::module_& module);
// The readers and metrics themselves, for tests and benchmarks.
void bind_internals(py::module_& module);

}  // namespace flashcaps
