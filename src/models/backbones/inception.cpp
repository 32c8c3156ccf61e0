// Inception-v3 (Szegedy et al., 2016), without its two classifiers. Layers bear the names of the published weights.
#include <ATen/ATen.h>

#include "models/backbones/backbone.h"

namespace flashcaps::models {
namespace {

using nn::Extent;

struct InceptionConv {
  std::string name;
  int64_t outputs;
  int64_t kernel = 1;
  Extent extent = Extent::kSquare;
  int64_t stride = 1;
  bool keeps_size = true;
};

InceptionConv halving(std::string name, int64_t outputs) {
  return {std::move(name), outputs, 3, Extent::kSquare, 2, false};
}

enum class InceptionPool : uint8_t { kNone, kMean, kHalvingMax };

// A pool, convolutions in a row, and then perhaps two side by side.
struct BranchPlan {
  std::vector<InceptionConv> convs;
  InceptionPool pool = InceptionPool::kNone;
  std::vector<InceptionConv> fork;
};
using BlockPlan = std::vector<BranchPlan>;

BranchPlan pooled(int64_t outputs) { return {{{"branch_pool", outputs}}, InceptionPool::kMean}; }
BranchPlan max_pool_branch() { return {{}, InceptionPool::kHalvingMax}; }

BlockPlan five_by_five(int64_t pooled_outputs) {
  return {{{{"branch1x1", 64}}},
          {{{"branch5x5_1", 48}, {"branch5x5_2", 64, 5}}},
          {{{"branch3x3dbl_1", 64}, {"branch3x3dbl_2", 96, 3}, {"branch3x3dbl_3", 96, 3}}},
          pooled(pooled_outputs)};
}

BlockPlan factorised_seven(int64_t width) {
  return {{{{"branch1x1", 192}}},
          {{{"branch7x7_1", width}, {"branch7x7_2", width, 7, Extent::kRow}, {"branch7x7_3", 192, 7, Extent::kColumn}}},
          {{{"branch7x7dbl_1", width},
            {"branch7x7dbl_2", width, 7, Extent::kColumn},
            {"branch7x7dbl_3", width, 7, Extent::kRow},
            {"branch7x7dbl_4", width, 7, Extent::kColumn},
            {"branch7x7dbl_5", 192, 7, Extent::kRow}}},
          pooled(192)};
}

BlockPlan forked_three() {
  const auto fork = [](const std::string& name) {
    return std::vector<InceptionConv>{{name + "a", 384, 3, Extent::kRow}, {name + "b", 384, 3, Extent::kColumn}};
  };
  return {{{{"branch1x1", 320}}},
          {.convs = {{"branch3x3_1", 384}}, .fork = fork("branch3x3_2")},
          {.convs = {{"branch3x3dbl_1", 448}, {"branch3x3dbl_2", 384, 3}}, .fork = fork("branch3x3dbl_3")},
          pooled(192)};
}

// Each block with the start of its layers' names. The stem is three blocks of one branch.
std::vector<std::pair<std::string, BlockPlan>> inception_plan() {
  const auto unpadded = [](const char* name, int64_t outputs) {
    return InceptionConv{.name = name, .outputs = outputs, .kernel = 3, .keeps_size = false};
  };
  const BranchPlan first{{halving("Conv2d_1a_3x3", 32), unpadded("Conv2d_2a_3x3", 32), {"Conv2d_2b_3x3", 64, 3}}};
  const BranchPlan second{{{"Conv2d_3b_1x1", 80}, unpadded("Conv2d_4a_3x3", 192)}, InceptionPool::kHalvingMax};
  const BlockPlan first_reduction{{{halving("branch3x3", 384)}},
                                  {{{"branch3x3dbl_1", 64}, {"branch3x3dbl_2", 96, 3}, halving("branch3x3dbl_3", 96)}},
                                  max_pool_branch()};
  const BlockPlan second_reduction{{{{"branch3x3_1", 192}, halving("branch3x3_2", 320)}},
                                   {{{"branch7x7x3_1", 192},
                                     {"branch7x7x3_2", 192, 7, Extent::kRow},
                                     {"branch7x7x3_3", 192, 7, Extent::kColumn},
                                     halving("branch7x7x3_4", 192)}},
                                   max_pool_branch()};
  return {{"", {first}},
          {"", {second}},
          {"", {max_pool_branch()}},
          {"Mixed_5b.", five_by_five(32)},
          {"Mixed_5c.", five_by_five(64)},
          {"Mixed_5d.", five_by_five(64)},
          {"Mixed_6a.", first_reduction},
          {"Mixed_6b.", factorised_seven(128)},
          {"Mixed_6c.", factorised_seven(160)},
          {"Mixed_6d.", factorised_seven(160)},
          {"Mixed_6e.", factorised_seven(192)},
          {"Mixed_7a.", second_reduction},
          {"Mixed_7b.", forked_three()},
          {"Mixed_7c.", forked_three()}};
}

class InceptionBranch {
 public:
  InceptionBranch(nn::Parameters& parameters, const std::string& prefix, const BranchPlan& plan, const MapShape& input)
      : shape(input), pool_(plan.pool) {
    if (pool_ == InceptionPool::kHalvingMax) shape.size = {(shape.size.height - 1) / 2, (shape.size.width - 1) / 2};
    const auto add = [&](std::vector<nn::Conv>& layers, const InceptionConv& conv) {
      nn::ConvOptions options =
          nn::hidden_conv(shape.channels, conv.outputs, conv.kernel, ops::Activation::kRelu, true);
      options.stride = conv.stride;
      options.extent = conv.extent;
      options.norm_epsilon = 1e-3;
      if (!conv.keeps_size) options.padding = 0;
      const nn::Conv& layer = layers.emplace_back(parameters, prefix + conv.name, options);
      const MapShape output{conv.outputs, {layer.output_side(shape.size.height), layer.output_side(shape.size.width)}};
      floats_per_image += 2 * static_cast<double>(output.count());
      return output;
    };
    for (const InceptionConv& conv : plan.convs) shape = add(convs_, conv);
    int64_t forked = 0;
    for (const InceptionConv& conv : plan.fork) forked += add(fork_, conv).channels;
    if (forked > 0) shape.channels = forked;
  }

  at::Tensor operator()(at::Tensor x, nn::Mode mode) const {
    // Before PyTorch 2.14, CUDA's gradient of a pool that pads by itself is wrong on channels-last maps.
    if (pool_ == InceptionPool::kMean) x = at::avg_pool2d(at::constant_pad_nd(x, {1, 1, 1, 1}), {3, 3}, {1, 1});
    if (pool_ == InceptionPool::kHalvingMax) x = at::max_pool2d(x, {3, 3}, {2, 2}, {0, 0}, {1, 1});
    for (const nn::Conv& conv : convs_) x = conv(x, mode);
    return fork_.empty() ? x : at::cat({fork_[0](x, mode), fork_[1](x, mode)}, 1);
  }

  MapShape shape;
  double floats_per_image = 0;

 private:
  InceptionPool pool_;
  std::vector<nn::Conv> convs_;
  std::vector<nn::Conv> fork_;
};

class Inception final : public Backbone {
 public:
  Inception(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& /*options*/)
      : enlargement_((kLeastSide - 1) / std::min(data_shape.size.height, data_shape.size.width) + 1) {
    group = "inception";
    shape = {data_shape.channels, {enlargement_ * data_shape.size.height, enlargement_ * data_shape.size.width}};
    for (const auto& [name, plan] : inception_plan()) {
      const std::string prefix = "inception." + name;
      if (!name.empty()) blocks.push_back(prefix);
      const MapShape input = std::exchange(shape, {});
      std::vector<InceptionBranch>& branches = branches_.emplace_back();
      for (const BranchPlan& branch_plan : plan) {
        const InceptionBranch& branch = branches.emplace_back(parameters, prefix, branch_plan, input);
        shape = {shape.channels + branch.shape.channels, branch.shape.size};
        floats_per_image += branch.floats_per_image;
      }
      floats_per_image += 2 * static_cast<double>(shape.count());
    }
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    at::Tensor x = images;
    if (const auto factor = static_cast<double>(enlargement_); factor > 1)
      x = at::upsample_bilinear2d(x, std::nullopt, false, at::ArrayRef<double>{factor, factor});
    for (const std::vector<InceptionBranch>& block : branches_) {
      std::vector<at::Tensor> maps;
      maps.reserve(block.size());
      for (const InceptionBranch& branch : block) maps.push_back(branch(x, mode));
      x = maps.size() == 1 ? maps.front() : at::cat(maps, 1);
    }
    return x;
  }

 private:
  // The unpadded layers leave nothing of a smaller image, so that is enlarged by a whole factor.
  static constexpr int64_t kLeastSide = 75;

  int64_t enlargement_;
  std::vector<std::vector<InceptionBranch>> branches_;
};

bool recognise_inception(const Json& config, ModelOptions& /*options*/) {
  return config.value("architecture", "") == "inception_v3";
}

}  // namespace

BackboneKind inception_v3_backbone() {
  return {"inception_v3",
          {},
          construct<Inception>,
          recognise_inception,
          {{"^(?!fc|AuxLogits)", "inception."}, {"\\.conv\\.", "."}, {"\\.bn\\.", ".norm."}}};
}

}  // namespace flashcaps::models
