#include "nn/parameters.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/ranges.h>

#include <numeric>

#include "base/errors.h"
#include "base/random.h"

namespace flashcaps::nn {
namespace {

void assign(Parameter& parameter, const at::Tensor& value, at::Device device) {
  parameter.value = at::empty(parameter.shape, at::device(device).dtype(at::kFloat), parameter.layout).copy_(value);
  parameter.value.set_requires_grad(parameter.lr_scale > 0);
  parameter.is_fixed = parameter.lr_scale == 0;
}

}  // namespace

double Parameter::count() const { return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()); }

const Parameter& Parameters::declare(Parameter parameter) { return parameters_.emplace_back(std::move(parameter)); }

void Parameters::scale_lr(const std::string& name, double factor) {
  std::ranges::find(parameters_, name, &Parameter::name)->lr_scale *= factor;
}

at::Tensor Parameter::first(uint64_t seed) const {
  if (first_value) return first_value(seed);
  at::Tensor drawn = at::randn(shape, at::detail::createCPUGenerator(Random(seed)[name].bits()), at::kFloat);
  drawn.mul_(initial_std).add_(initial_mean);
  if (initialiser != nullptr) initialiser(drawn);
  return drawn;
}

void Parameters::initialise(uint64_t seed, const NamedTensors& given, at::Device device) {
  for (Parameter& parameter : parameters_)
    assign(parameter, given.contains(parameter.name) ? given.at(parameter.name) : parameter.first(seed), device);
}

void Parameters::load(const NamedTensors& tensors, at::Device device) {
  for (const auto& [name, tensor] : tensors) {
    if (!accepted_.empty() && name.starts_with(accepted_)) declare({.name = name, .shape = tensor.sizes().vec()});
  }
  accepted_.clear();
  for (Parameter& parameter : parameters_) {
    const auto found = tensors.find(parameter.name);
    if (found == tensors.end()) throw Error("the tensor {} is missing", parameter.name);
    if (found->second.sizes() != parameter.shape) {
      throw Error("the tensor {} has the shape {}, expected {}", parameter.name, found->second.sizes().vec(),
                  parameter.shape);
    }
    assign(parameter, found->second, device);
    parameter.is_fixed = true;
  }
  if (tensors.size() != parameters_.size()) {
    throw Error("there are {} tensors, expected {}", tensors.size(), parameters_.size());
  }
}

void Parameters::borrow(const std::vector<at::Tensor>& values, const std::map<size_t, StatisticControl>& controls) {
  are_borrowed_ = true;
  for (size_t at = 0; at < parameters_.size(); ++at) {
    parameters_[at].value = values.at(at);
    parameters_[at].is_fixed = false;
    parameters_[at].control = controls.contains(at) ? std::optional(controls.at(at)) : std::nullopt;
  }
}

NamedTensors Parameters::tensors() const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) tensors[parameter.name] = parameter.value.detach();
  return tensors;
}

double Parameters::count() const {
  double total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.count();
  return total;
}

}  // namespace flashcaps::nn
