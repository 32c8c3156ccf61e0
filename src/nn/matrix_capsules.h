// Layers of matrix capsules, each a 4×4 pose and an activation.
#pragma once

#include "nn/layers.h"

namespace flashcaps::nn {

inline constexpr int64_t kMatrixCapsuleChannels = 17;

// In fp32.
struct MatrixCapsules {
  at::Tensor pose;        // [B,H,W,types,16]
  at::Tensor activation;  // [B,H,W,types]
  at::Tensor mass;        // [B,H,W,types], if they were routed
  at::Tensor couplings;   // [B,H,W,types,children of a window], if they were routed with Mode::kInspect

  // To and from [B,types × 17,H,W], a capsule's activation after its pose.
  at::Tensor as_map() const;
  static MatrixCapsules from_map(const at::Tensor& map);
};

// Capsules from a convolution with batch norm; an activation is the sigmoid of its channel.
class ConvCapsules {
 public:
  ConvCapsules(Parameters& parameters, const std::string& name, int64_t channels, int64_t types, int64_t kernel,
               int64_t stride);

  // Features [B,channels,H,W] make primary capsules.
  MatrixCapsules operator()(const at::Tensor& features, Mode mode) const;
  // Each pose is scaled by its activation first.
  MatrixCapsules operator()(const MatrixCapsules& children, Mode mode) const;

 private:
  Conv conv_;
};

enum class MatrixRouting : uint8_t { kVariational, kEm };

struct MatrixRoutingOptions {
  MatrixRouting routing;
  int64_t types;
  int64_t parents;
  int64_t iterations;
};

// What the two routed layers share: the matrices, and EM's costs.
class MatrixRouter {
 public:
  // `positions` is how many rows and columns of a window have matrices of their own.
  MatrixRouter(Parameters& parameters, const std::string& name, const MatrixRoutingOptions& options, int64_t positions,
               bool per_class);

  // A parent's activation is its fraction of the mass, or for EM a logit. `coordinates` [kh,kw,types,2] may be
  // undefined.
  MatrixCapsules operator()(const MatrixCapsules& children, int64_t height, int64_t width, int64_t stride,
                            const at::Tensor& coordinates, Mode mode) const;
  bool is_em() const { return beta_u_ != nullptr; }

 private:
  int64_t iterations_;
  const Parameter& weight_;
  const Parameter* beta_u_ = nullptr;
  const Parameter* beta_a_ = nullptr;
};

// Routes in each window, then normalises the poses, and EM's logits.
class RoutedConvCapsules {
 public:
  RoutedConvCapsules(Parameters& parameters, const std::string& name, const MatrixRoutingOptions& options,
                     int64_t kernel, int64_t stride);

  MatrixCapsules operator()(const MatrixCapsules& children, Mode mode) const;

 private:
  int64_t kernel_;
  int64_t stride_;
  MatrixRouter router_;
  BatchNorm pose_norm_;
  std::optional<BatchNorm> logit_norm_;
};

// Routes a map of any size to one capsule a class, [B,1,1,classes]. Its activations are in 0..1.
class ClassCapsules {
 public:
  // With `coordinates`, a vote carries its child's place in the map.
  ClassCapsules(Parameters& parameters, const std::string& name, const MatrixRoutingOptions& options, bool coordinates);

  MatrixCapsules operator()(const MatrixCapsules& children, Mode mode) const;

 private:
  bool coordinates_;
  MatrixRouter router_;
};

}  // namespace flashcaps::nn
