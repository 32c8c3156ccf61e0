#pragma once

#include "nn/parameters.h"
#include "ops/conv2d/conv2d.h"

namespace flashcaps::nn {

class Linear {
 public:
  Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs);

  // [B,inputs] -> [B,outputs]
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

struct ConvOptions {
  int64_t inputs;
  int64_t outputs;
  int64_t kernel;
  int64_t stride = 1;
  int64_t padding = 0;
  ops::Activation activation = ops::Activation::kNone;
  double gain = 1;  // The outputs' initial spread, for inputs of unit power.
  double rate = 1;  // Multiplies the learning rate.
};

class Conv {
 public:
  Conv(Parameters& parameters, const std::string& name, const ConvOptions& options);

  // [B,inputs,H,W] -> [B,outputs,output_side(H),output_side(W)]
  at::Tensor operator()(const at::Tensor& x) const;
  int64_t output_side(int64_t side) const {
    return (side + 2 * options_.padding - options_.kernel) / options_.stride + 1;
  }

 private:
  ConvOptions options_;
  const Parameter& weight_;
  const Parameter& bias_;
};

}  // namespace flashcaps::nn
