#pragma once

#include <pybind11/pybind11.h>

#include "store/classifier.h"

namespace flashcaps {

// A model file's tensors and metadata, as Python holds and pickles them.
using FileContents = std::pair<nn::NamedTensors, std::map<std::string, std::string>>;
FileContents contents_of(const store::Classifier& classifier);

// A network that computes with the tensors of a torch.nn.Module.
void bind_network(pybind11::module_& module);

}  // namespace flashcaps
