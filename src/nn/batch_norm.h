#pragma once

#include "nn/parameters.h"

namespace flashcaps::nn {

// What a forward pass is for. Only in training may an image's result depend on its batch; inspecting is predicting
// with the intermediates kept.
enum class Mode : uint8_t { kPredict, kInspect, kTrain };

// Whether a pass in this mode moves a running statistic.
inline bool moves(const Parameter& statistic, Mode mode) {
  return statistic.control ? statistic.control->is_training : mode == Mode::kTrain;
}

inline constexpr double kUsualEpsilon = 1e-5;

// The values of a batch norm, each [channels].
struct StoredNorm {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor mean;
  at::Tensor variance;
  double epsilon = kUsualEpsilon;

  // The weight and bias of the one convolution that equals `conv_weight` followed by this.
  std::pair<at::Tensor, at::Tensor> fold_into(const at::Tensor& conv_weight) const;
};

struct NormOptions {
  double gain = 1;        // The outputs' initial spread.
  double momentum = 0.1;  // How far a batch moves the stored statistics.
  double first_variance = 1;
  double epsilon = kUsualEpsilon;
};

// Muon changes a layer quickly, and the stored statistics must keep up.
inline constexpr double kQuickMomentum = 0.3;

// While one lives, this thread's batch norms still normalise by the batch in training, but keep their stored
// statistics.
class StatisticsKept {
 public:
  StatisticsKept();
  ~StatisticsKept();
  StatisticsKept(const StatisticsKept&) = delete;
  StatisticsKept& operator=(const StatisticsKept&) = delete;
};

class BatchNorm {
 public:
  BatchNorm(Parameters& parameters, const std::string& name, int64_t channels,
            const NormOptions& options = NormOptions());

  // x [B,channels,...]. After a convolution it is faster to fold the stored values into that.
  at::Tensor operator()(const at::Tensor& x, Mode mode) const;
  // The same and GELU, in fewer passes over x.
  at::Tensor then_gelu(const at::Tensor& x, Mode mode) const;

  // A frozen one keeps its statistics too.
  bool learns(Mode mode) const { return moves(mean_, mode) && weight_.lr_scale > 0; }
  bool is_fixed() const { return weight_.is_fixed; }
  // Normalises x [B,channels,...] by its own statistics, and moves the stored ones towards them.
  at::Tensor on_batch(const at::Tensor& x) const;
  StoredNorm stored() const { return {weight_.value, bias_.value, mean_.value, variance_.value, epsilon_}; }

 private:
  // One value a channel has no spread to normalise by.
  bool learns_from(const at::Tensor& x, Mode mode) const { return learns(mode) && x.numel() > x.size(1); }
  double momentum_for(const at::Tensor& x) const;

  double epsilon_;
  const Parameter& weight_;
  const Parameter& bias_;
  const Parameter& mean_;
  const Parameter& variance_;
};

}  // namespace flashcaps::nn
