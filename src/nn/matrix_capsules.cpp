#include "nn/matrix_capsules.h"

#include <ATen/ATen.h>

#include "kernels/vote_shape.h"
#include "nn/capsules.h"
#include "ops/matrix_routing/matrix_routing.h"
#include "ops/support.h"

namespace flashcaps::nn {
namespace {

using kernels::kPose;

// Votes start with the poses' spread. Matrices and costs are near one, so they take longer steps than a convolution.
constexpr double kMatrixStd = 0.5;
constexpr double kLrScale = 10;

ConvOptions capsule_conv(int64_t channels, int64_t types, int64_t kernel, int64_t stride) {
  ConvOptions options = hidden_conv(channels, types * kMatrixCapsuleChannels, kernel, ops::Activation::kNone, true);
  options.stride = stride;
  options.padding = 0;
  return options;
}

// In a trace, size() would fix every axis, the batch too.
int64_t static_side(const at::Tensor& x, int64_t axis) { return x.sym_size(axis).expect_int(); }

// Over all but the last axis of x [B,H,W,channels].
at::Tensor normalised(const BatchNorm& norm, const at::Tensor& x, Mode mode) {
  return norm(x.permute({0, 3, 1, 2}), mode).permute({0, 2, 3, 1});
}

// [height,width,types,2]: the middle of each position, as a fraction of the map's height and width.
at::Tensor places(int64_t height, int64_t width, int64_t types, const at::TensorOptions& options) {
  const auto along = [&](int64_t side) { return (at::arange(side, options) + 0.5) / side; };
  return at::stack(at::meshgrid({along(height), along(width)}, "ij"), -1).unsqueeze(2).expand({-1, -1, types, -1});
}

}  // namespace

at::Tensor MatrixCapsules::as_map() const {
  return at::cat({pose, activation.unsqueeze(-1)}, -1).flatten(-2).permute({0, 3, 1, 2});
}

MatrixCapsules MatrixCapsules::from_map(const at::Tensor& map) {
  const auto parts = widened(map).permute({0, 2, 3, 1}).unflatten(-1, {-1, kMatrixCapsuleChannels}).split(kPose, -1);
  return {parts[0], parts[1].squeeze(-1)};
}

ConvCapsules::ConvCapsules(Parameters& parameters, const std::string& name, int64_t channels, int64_t types,
                           int64_t kernel, int64_t stride)
    : conv_(parameters, name, capsule_conv(channels, types, kernel, stride)) {}

MatrixCapsules ConvCapsules::operator()(const at::Tensor& features, Mode mode) const {
  const MatrixCapsules raw = MatrixCapsules::from_map(conv_(features, mode));
  return {raw.pose, raw.activation.contiguous().sigmoid()};
}

MatrixCapsules ConvCapsules::operator()(const MatrixCapsules& children, Mode mode) const {
  return (*this)(MatrixCapsules{children.pose * children.activation.unsqueeze(-1), children.activation}.as_map(), mode);
}

MatrixRouter::MatrixRouter(Parameters& parameters, const std::string& name, const MatrixRoutingOptions& options,
                           int64_t positions, bool per_class)
    : iterations_(options.iterations),
      weight_(parameters.declare({.name = name + ".weight",
                                  .shape = {positions, positions, options.types, options.parents, 4, 4},
                                  .initial_std = kMatrixStd,
                                  .lr_scale = kLrScale,
                                  .per_class = per_class})) {
  if (options.routing != MatrixRouting::kEm) return;
  beta_u_ = &parameters.declare({.name = name + ".beta_u", .shape = {options.parents}, .lr_scale = kLrScale});
  beta_a_ = &parameters.declare({.name = name + ".beta_a", .shape = {options.parents}, .lr_scale = kLrScale});
}

MatrixCapsules MatrixRouter::operator()(const MatrixCapsules& children, int64_t height, int64_t width, int64_t stride,
                                        const at::Tensor& coordinates, Mode mode) const {
  const ops::RoutedWindows windows{
      children.pose, children.activation,   weight_.value.expand({height, width, -1, -1, 4, 4}), iterations_, stride,
      coordinates,   mode == Mode::kInspect};
  if (is_em()) {
    const ops::Parents parents = ops::em_route(windows, beta_u_->value, beta_a_->value);
    return {parents.pose, parents.evidence, parents.mass, parents.couplings};
  }
  const ops::Parents parents = ops::vb_route(windows);
  return {parents.pose, parents.mass / ops::above_zero(parents.mass.sum(-1, true), 1e-9), parents.mass,
          parents.couplings};
}

RoutedConvCapsules::RoutedConvCapsules(Parameters& parameters, const std::string& name,
                                       const MatrixRoutingOptions& options, int64_t kernel, int64_t stride)
    : kernel_(kernel),
      stride_(stride),
      router_(parameters, name, options, kernel, false),
      pose_norm_(parameters, name + "_pose", options.parents * kPose) {
  if (router_.is_em()) logit_norm_.emplace(parameters, name + "_logit", options.parents);
}

MatrixCapsules RoutedConvCapsules::operator()(const MatrixCapsules& children, Mode mode) const {
  const auto [pose, activation, mass, couplings] = router_(children, kernel_, kernel_, stride_, {}, mode);
  // Shares average 1 / parents, which the next layer's priors would outweigh.
  return {normalised(pose_norm_, pose.flatten(-2), mode).unflatten(-1, {-1, kPose}),
          logit_norm_ ? normalised(*logit_norm_, activation, mode).sigmoid() : activation * static_side(activation, -1),
          mass, couplings};
}

ClassCapsules::ClassCapsules(Parameters& parameters, const std::string& name, const MatrixRoutingOptions& options,
                             bool coordinates)
    : coordinates_(coordinates), router_(parameters, name, options, 1, true) {}

MatrixCapsules ClassCapsules::operator()(const MatrixCapsules& children, Mode mode) const {
  const at::Tensor& map = children.activation;
  const int64_t height = static_side(map, 1);
  const int64_t width = static_side(map, 2);
  const at::Tensor coordinates =
      coordinates_ ? places(height, width, static_side(map, 3), map.options()) : at::Tensor();
  MatrixCapsules classes = router_(children, height, width, 1, coordinates, mode);
  if (router_.is_em()) classes.activation = classes.activation.sigmoid();
  return classes;
}

}  // namespace flashcaps::nn
