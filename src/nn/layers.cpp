#include "nn/layers.h"

#include <ATen/ATen.h>

namespace flashcaps::nn {

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs)
    : weight_(parameters.declare({name + ".weight", {outputs, inputs}, 1 / std::sqrt(3 * inputs)})),
      bias_(parameters.declare({name + ".bias", {outputs}})) {}

at::Tensor Linear::operator()(const at::Tensor& x) const { return at::linear(x, weight_.value, bias_.value); }

Conv::Conv(Parameters& parameters, const std::string& name, const ConvOptions& options)
    : options_(options),
      weight_(
          parameters.declare({.name = name + ".weight",
                              .shape = {options.outputs, options.inputs, options.kernel, options.kernel},
                              .initial_std = options.gain / std::sqrt(options.inputs * options.kernel * options.kernel),
                              .rate = options.rate,
                              .layout = at::MemoryFormat::ChannelsLast})),
      bias_(parameters.declare({.name = name + ".bias", .shape = {options.outputs}, .rate = options.rate})) {}

at::Tensor Conv::operator()(const at::Tensor& x) const {
  return ops::conv2d(x, weight_.value, bias_.value, options_.stride, options_.padding, options_.activation);
}

}  // namespace flashcaps::nn
