#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <map>
#include <string>

namespace flashcaps::nn {

using NamedTensors = std::map<std::string, at::Tensor>;

struct Parameter {
  std::string name;  // Dotted; the first part names its group, as in "decoder.0.bias".
  std::vector<int64_t> shape;
  double initial_std = 0;  // Of a normal distribution about zero.
  double rate = 1;         // Multiplies the learning rate; 0 means that it is stored but not trained.
  at::MemoryFormat layout = at::MemoryFormat::Contiguous;
  at::Tensor value;  // Undefined until allocated.

  // In floating point, since a careless setting can overflow an integer.
  double count() const;
};

// Layers declare their parameters here by shape alone, so that a model's size is known before it takes any memory.
class Parameters {
 public:
  // The reference stays valid for as long as this object.
  const Parameter& declare(Parameter parameter);

  // A parameter's first value depends only on the seed and its name.
  void initialise(uint64_t seed, at::Device device);
  // Throws unless `tensors` has exactly the declared names and shapes.
  void load(const NamedTensors& tensors, at::Device device);

  NamedTensors tensors() const;
  double count() const;
  const std::deque<Parameter>& all() const { return parameters_; }

 private:
  std::deque<Parameter> parameters_;
};

}  // namespace flashcaps::nn
