// Primary capsules, which a rule routes to a capsule for each class, and the decoder.
#include "nn/capsules.h"

#include "models/backbones/conv_stack.h"
#include "models/heads/head.h"
#include "tasks/losses.h"

namespace flashcaps::models {
namespace {

// Where a head departs from the papers'.
struct Departures {
  bool few_children = false;     // As in nn::RoutingOptions. It also adds a cross-entropy to the margin loss.
  bool shares_matrices = false;  // Between positions, so that a part votes alike wherever it is.
};

nn::ConvOptions between_backbone_and_capsules(nn::ConvOptions primary, const Blueprint& blueprint) {
  primary.inputs = blueprint.backbone.shape.channels;
  primary.outputs = blueprint.options.primary_types * blueprint.options.primary_dims;
  return primary;
}

class CapsuleHead final : public Head {
 public:
  CapsuleHead(const Blueprint& blueprint, int64_t side, const nn::ConvOptions& primary, const Departures& departures)
      : Head(blueprint),
        pooling_(Pooling::at_most(side, blueprint)),
        adds_cross_entropy_(departures.few_children),
        dims_(blueprint.options.primary_dims),
        primary_(blueprint.parameters, "primary", between_backbone_and_capsules(primary, blueprint)),
        children_{blueprint.options.primary_types,
                  {primary_.output_side(pooling_.grid.height), primary_.output_side(pooling_.grid.width)}} {
    nn::RoutingOptions routing = blueprint.routing(children_.count(), dims_);
    routing.few_children = departures.few_children;
    if (departures.shares_matrices) routing.positions = children_.count() / children_.channels;
    routing_ = nn::make_routing(blueprint.parameters, "routing", routing);
    add_decoder(blueprint, blueprint.options.class_dims);
    floats_per_image = 8 * static_cast<double>(children_.count() * dims_);
  }

  Output operator()(const at::Tensor& features, nn::Mode mode) const override {
    const at::Tensor children = nn::primary_capsules(primary_(pooling_(features), mode), dims_);
    const at::Tensor capsules = (*routing_)(children, mode);
    Output output{at::linalg_vector_norm(capsules, 2, -1), capsules};
    if (mode == nn::Mode::kInspect) routing_->show(output.intermediates, children, children_.count(), children_.size);
    return output;
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& targets, double /*progress*/) const override {
    std::vector<LossTerm> terms{{"margin", tasks::margin_loss(output.scores, targets)}};
    if (!adds_cross_entropy_) return terms;
    terms.push_back({"cross_entropy", task.cross_entropy(task.logits_of_lengths(output.scores, kLabelSmoothing),
                                                         targets, kLabelSmoothing)});
    return terms;
  }

 private:
  Pooling pooling_;
  bool adds_cross_entropy_;
  int64_t dims_;
  nn::Conv primary_;
  MapShape children_;  // With a channel for each type.
  std::unique_ptr<nn::Routing> routing_;
};

// The paper's 9 from 27 pixels up. Smaller images get the largest odd size within a third of their side, since two 9×9
// kernels would leave few primary capsules or none.
int64_t capsnet_kernel(const ImageSize& size) {
  return std::clamp<int64_t>((std::min(size.height, size.width) / 3 - 1) | 1, 3, 9);
}

// Multiplies the first convolution's initial weights and divides the second's, which leaves the capsules' lengths as
// they are. ELU needs that, since it is nearly linear on small values.
double first_gain(const ModelOptions& options) {
  constexpr double kLeastWithMuon = 6;  // Muon holds the norms, so the weights cannot grow.
  const double gain = options.activation == config::Activation::kElu ? options.elu_gain : 1;
  return options.muon ? std::max(gain, kLeastWithMuon) : gain;
}

}  // namespace

// Zhu and Song's: a 3×3 convolution makes the primary capsules.
std::unique_ptr<Head> capsules_head(const Blueprint& blueprint) {
  const MapShape& map = blueprint.backbone.shape;
  const ImageSize grid = map.at_most(blueprint.options.grid);
  nn::ConvOptions primary = nn::hidden_conv(map.channels, 0, std::min<int64_t>({3, grid.height, grid.width}),
                                            activation_of(blueprint.options), false);
  primary.padding = 0;
  return std::make_unique<CapsuleHead>(blueprint, blueprint.options.grid, primary, Departures());
}

// Batch norm and Muon, as the pooled head has them, cost a point on affine digits here.
std::unique_ptr<Head> positions_head(const Blueprint& blueprint) {
  return std::make_unique<CapsuleHead>(blueprint, blueprint.options.grid, nn::ConvOptions{.kernel = 1, .gain = 0.7},
                                       Departures{.few_children = true, .shares_matrices = true});
}

// With this gain, a primary capsule of eight dimensions starts at a length of about two thirds.
std::unique_ptr<Head> pooled_capsules_head(const Blueprint& blueprint) {
  return std::make_unique<CapsuleHead>(blueprint, 1,
                                       nn::ConvOptions{.kernel = 1, .batch_norm = true, .gain = 0.5, .uses_muon = true},
                                       Departures{.few_children = true});
}

// CapsNet's two convolutions. AdamW's rates follow the size of the weights: the first has few inputs, the second very
// many.
std::unique_ptr<Backbone> make_capsnet_stem(nn::Parameters& parameters, const DataShape& data_shape,
                                            const ModelOptions& options) {
  auto stem = std::make_unique<ConvStack>("features", data_shape);
  stem->add(parameters, "",
            {.inputs = data_shape.channels,
             .outputs = options.channels,
             .kernel = capsnet_kernel(data_shape.size),
             .activation = activation_of(options),
             .gain = first_gain(options),
             .lr_scale = options.muon ? 1 : 6 * first_gain(options),
             .uses_muon = options.muon});
  return stem;
}

std::unique_ptr<Head> strided_capsules_head(const Blueprint& blueprint) {
  const bool muon = blueprint.options.muon;
  const double first = first_gain(blueprint.options);
  const nn::ConvOptions primary{.kernel = capsnet_kernel(blueprint.input.size),
                                .stride = 2,
                                .gain = (muon ? 0.15 : 0.5) / first,  // Short capsules learn faster by Muon.
                                .lr_scale = muon ? 1 : 0.4 / first,
                                .uses_muon = muon};
  return std::make_unique<CapsuleHead>(blueprint, INT64_MAX, primary, Departures());
}

}  // namespace flashcaps::models
