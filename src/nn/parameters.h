#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>

namespace flashcaps::nn {

using NamedTensors = std::map<std::string, at::Tensor>;

// What a program's own module says of a running statistic, over the mode of the pass and the layer's own momentum.
struct StatisticControl {
  bool is_training;
  std::optional<double> momentum;
};

struct Parameter {
  std::string name;  // Dotted; the first part names its group, as in "decoder.0.bias".
  std::vector<int64_t> shape;
  double initial_std = 0;  // Of a normal distribution about `initial_mean`.
  double lr_scale = 1;     // Multiplies the learning rate; 0 means that it is stored but not trained.
  at::MemoryFormat layout = at::MemoryFormat::Contiguous;
  double initial_mean = 0;
  bool per_class = false;     // It means nothing for other classes, even for as many.
  bool is_statistic = false;  // A training step's forward pass moves it.
  bool uses_muon = false;     // In place of AdamW. Only for a convolution's weight, whose norm it holds.
  void (*initialiser)(at::Tensor& drawn) = nullptr;      // Replaces or changes the random first value.
  std::function<at::Tensor(uint64_t seed)> first_value;  // In place of all the above that concerns it.
  double momentum = 0;                 // Of a batch norm's mean: how far a batch moves its statistics.
  std::optional<double> weight_decay;  // In place of the run's, and relative to its own rate.
  std::optional<StatisticControl> control;
  bool is_fixed = false;  // Its value will not change, so what is computed from it may be kept.
  at::Tensor value;       // Undefined until allocated.

  // In floating point, since a careless setting can overflow an integer.
  double count() const;
  // The value that it starts from, which depends only on the seed and its name. It is on the CPU.
  at::Tensor first(uint64_t seed) const;
};

// Layers declare their parameters here by shape alone, so that a model's size is known before it takes any memory.
class Parameters {
 public:
  // The reference stays valid for as long as this object.
  const Parameter& declare(Parameter parameter);

  // load() then also takes any tensors whose names start so, for a layer whose code is not at hand.
  void accept_any(std::string prefix) { accepted_ = std::move(prefix); }

  // Multiplies a parameter's learning rate. Only before it is allocated.
  void scale_lr(const std::string& name, double factor);

  // A parameter's first value is the one `given`, or else its own.
  void initialise(uint64_t seed, const NamedTensors& given, at::Device device);
  // Throws unless `tensors` has exactly the declared names and shapes. They are then fixed: a run starts by
  // initialise().
  void load(const NamedTensors& tensors, at::Device device);

  // Uses these very tensors, one for each parameter in order, so that gradients reach their owner.
  // `controls` are by position.
  void borrow(const std::vector<at::Tensor>& values, const std::map<size_t, StatisticControl>& controls = {});

  // Then their values may change at any time.
  bool are_borrowed() const { return are_borrowed_; }

  NamedTensors tensors() const;
  double count() const;
  const std::deque<Parameter>& all() const { return parameters_; }

 private:
  std::deque<Parameter> parameters_;
  std::string accepted_;
  bool are_borrowed_ = false;
};

}  // namespace flashcaps::nn
