#include "nn/routing_rule.h"

#include <ATen/ATen.h>

#include <ranges>

#include "base/errors.h"
#include "kernels/vote_shape.h"
#include "nn/capsules.h"
#include "nn/registered_routing.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/matrix_routing/matrix_routing.h"
#include "ops/support.h"

namespace flashcaps::nn {
namespace {

// Once the votes agree, a parent's length goes with children / parents, and so Adam's steps go with the inverse. The
// factors were chosen on validation images, for CapsNet's shape.
Parameter vote_weights(const std::string& name, const RoutingOptions& options) {
  constexpr double kLrScale = 2;
  constexpr double kLrScaleOfFew = 0.1;
  const double children = static_cast<double>(options.children) / ops::kCapsNetChildren;
  const double parents = static_cast<double>(options.parents) / ops::kCapsNetParents;
  const double scale = (options.few_children ? std::sqrt(parents) : parents) /
                       std::sqrt(static_cast<double>(options.out_dims) / ops::kCapsNetDims);
  // Few positions hold any one part, so shared matrices need longer votes: three times, for a map of 5×5.
  const double sharing = std::cbrt(static_cast<double>(options.positions));
  return {.name = name + ".weight",
          .shape = {options.sets(), options.parents, options.out_dims, options.in_dims},
          .initial_std =
              ops::vote_weight_deviation(options.children, options.parents, options.out_dims, options.few_children) *
              sharing,
          .lr_scale = (options.few_children ? kLrScaleOfFew : kLrScale) * scale / children * sharing,
          .per_class = true};
}

class DynamicRouting final : public Routing {
 public:
  DynamicRouting(Parameters& parameters, const std::string& name, const RoutingOptions& options)
      : iterations_(options.iterations), weight_(parameters.declare(vote_weights(name, options))) {}

  at::Tensor operator()(const at::Tensor& children, Mode /*mode*/) const override {
    return dynamic_routing(children, weight_.value, iterations_);
  }
  at::Tensor couplings(const at::Tensor& children) const override {
    return ops::routing_twin({children, weight_.value, iterations_}, true).couplings;
  }

 private:
  int64_t iterations_;
  const Parameter& weight_;
};

// A child's length is its activation. A parent is its squashed sum of votes, so that its length is a score.
class SelfRouting final : public Routing {
 public:
  SelfRouting(Parameters& parameters, const std::string& name, const RoutingOptions& options)
      : weight_(parameters.declare(vote_weights(name, options))),
        route_(parameters.declare(
            {.name = name + ".route", .shape = {options.sets(), options.parents, options.in_dims}, .per_class = true})),
        bias_(parameters.declare(
            {.name = name + ".bias", .shape = {options.sets(), options.parents}, .per_class = true})) {}

  at::Tensor operator()(const at::Tensor& children, Mode /*mode*/) const override {
    const at::Tensor activation = at::linalg_vector_norm(children, 2, -1);
    return ops::squash(vote_sums(children, weight_.value, couplings(children) * activation.unsqueeze(1)));
  }
  at::Tensor couplings(const at::Tensor& children) const override {
    return ops::self_couplings(children, route_.value, bias_.value);
  }

 private:
  const Parameter& weight_;
  const Parameter& route_;
  const Parameter& bias_;
};

// The layer norm gives all parents one length. So, as in the paper, one linear layer reads each one's score, which
// then becomes its length.
class InvertedRouting final : public Routing {
 public:
  InvertedRouting(Parameters& parameters, const std::string& name, const RoutingOptions& options)
      : iterations_(options.iterations),
        weight_(parameters.declare(vote_weights(name, options))),
        gain_(parameters.declare({.name = name + ".gain", .shape = {options.out_dims}, .initial_mean = 1})),
        bias_(parameters.declare({.name = name + ".bias", .shape = {options.out_dims}})),
        score_(parameters, name + ".score", options.out_dims, 1, {.gain = 2, .lr_scale = 2}) {}

  at::Tensor operator()(const at::Tensor& children, Mode /*mode*/) const override {
    const ops::NoAutocast no_autocast;
    const at::Tensor parents = inverted_routing(children, weight_.value, gain_.value, bias_.value, iterations_);
    return unit_vectors(parents) * score_(parents).sigmoid();
  }
  at::Tensor couplings(const at::Tensor& children) const override {
    return ops::routing_twin({children, weight_.value, iterations_, {}, at::stack({gain_.value, bias_.value})}, true)
        .couplings;
  }

 private:
  int64_t iterations_;
  const Parameter& weight_;
  const Parameter& gain_;
  const Parameter& bias_;
  Linear score_;
};

// A child's sixteen values are a 4×4 pose, and its length is its activation. The parents' shares of the mass sum to
// one, so a learnt line turns the logarithm of each into a score of its own, which then becomes its length.
class VariationalRouting final : public Routing {
 public:
  VariationalRouting(Parameters& parameters, const std::string& name, const RoutingOptions& options)
      : iterations_(options.iterations),
        weight_(parameters.declare({.name = name + ".weight",
                                    .shape = {options.sets(), options.parents, 4, 4},
                                    .initial_std = 1,
                                    .lr_scale = 10,
                                    .per_class = true})),
        gain_(parameters.declare({.name = name + ".gain", .shape = {1}, .lr_scale = 10, .initial_mean = 2})),
        bias_(parameters.declare({.name = name + ".bias", .shape = {1}, .lr_scale = 10, .initial_mean = -2})) {
    if (options.in_dims != kernels::kPose || options.out_dims != kernels::kPose)
      throw UsageError("routing=variational routes 4x4 poses, so it needs primary_dims=16 and class_dims=16");
  }

  at::Tensor operator()(const at::Tensor& children, Mode /*mode*/) const override {
    const ops::NoAutocast no_autocast;
    const ops::Parents parents = route(children, false);
    const at::Tensor mass = parents.mass.flatten(1) + 1e-6;
    const at::Tensor logits = (mass / mass.mean(1, true)).log() * gain_.value + bias_.value;
    return unit_vectors(parents.pose.flatten(1, 3)) * logits.sigmoid().unsqueeze(-1);
  }
  at::Tensor couplings(const at::Tensor& children) const override {
    return route(children, true).couplings.flatten(1, 3);
  }

 private:
  // The positions are one window, of one column.
  ops::Parents route(const at::Tensor& children, bool with_couplings) const {
    const at::Tensor poses = children.unflatten(1, {-1, 1, weight_.shape[0]});
    const at::Tensor weight = weight_.value.expand({poses.sym_size(1).expect_int(), 1, -1, -1, 4, 4});
    return ops::vb_route({poses, at::linalg_vector_norm(poses, 2, -1), weight, iterations_, 1, {}, with_couplings});
  }

  int64_t iterations_;
  const Parameter& weight_;
  const Parameter& gain_;
  const Parameter& bias_;
};

// The first child gives the parents their first poses. The others compete for them, and for a further parent that takes
// the background. As they share a matrix, no vote is formed: the matrix meets their weighted mean, and its transpose
// the parent.
class BackgroundRouting final : public Routing {
 public:
  BackgroundRouting(Parameters& parameters, const std::string& name, const RoutingOptions& options)
      : iterations_(options.iterations),
        weight_(parameters.declare(matrices(name + ".weight", options))),
        whole_weight_(parameters.declare(matrices(name + ".whole_weight", options))),
        prior_(parameters.declare({.name = name + ".prior",
                                   .shape = {options.parents, options.out_dims},
                                   .lr_scale = weight_.lr_scale,
                                   .initial_mean = kPriorLength / std::sqrt(options.out_dims),
                                   .per_class = true})) {}

  at::Tensor operator()(const at::Tensor& children, Mode /*mode*/) const override { return route(children).first; }
  // Of all children but the first.
  at::Tensor couplings(const at::Tensor& children) const override { return route(children).second; }

 private:
  // These were chosen on held-out photographs of five data sets.
  static constexpr double kAgreementScale = 8;
  static constexpr double kLrScale = 2.5;
  // A parent starts this long. Evidence against it can then shorten it, and not only turn it.
  static constexpr double kPriorLength = 2;

  // Adam moves every dimension alike, so a capsule's length changes with the root of their number.
  static Parameter matrices(std::string name, const RoutingOptions& options) {
    return {.name = std::move(name),
            .shape = {options.parents, options.out_dims, options.in_dims},
            .initial_std = 0.01,
            .lr_scale = kLrScale * std::sqrt(8 / static_cast<double>(options.out_dims)),
            .per_class = true};
  }

  std::pair<at::Tensor, at::Tensor> route(const at::Tensor& children) const {
    const at::Tensor others = children.slice(1, 1).clone();
    const at::Tensor first =
        at::einsum("kdc,bc->bkd", {whole_weight_.value, children.select(1, 0).contiguous()}) + prior_.value;
    at::Tensor parents = first;
    at::Tensor couplings;
    for (int64_t iteration = 0; iteration < iterations_; ++iteration) {
      const at::Tensor queries = at::einsum("bkd,kdc->bkc", {unit_vectors(parents), weight_.value});
      // The background's logit is zero.
      couplings = at::constant_pad_nd(kAgreementScale * at::matmul(queries, others.transpose(1, 2)), {0, 0, 0, 1})
                      .softmax(1)
                      .slice(1, 0, -1);
      const at::Tensor gathered = at::matmul(couplings, others) / (couplings.sum(2, true) + 1);
      parents = first + at::einsum("bkc,kdc->bkd", {gathered, weight_.value});
    }
    return {parents, couplings};
  }

  int64_t iterations_;
  const Parameter& weight_;
  const Parameter& whole_weight_;
  const Parameter& prior_;
};

template <class Rule>
std::unique_ptr<Routing> make(Parameters& parameters, const std::string& name, const RoutingOptions& options) {
  return std::make_unique<Rule>(parameters, name, options);
}

const std::map<std::string, decltype(&make<DynamicRouting>)>& built_in_rules() {
  static const std::map<std::string, decltype(&make<DynamicRouting>)> rules{{"dynamic", make<DynamicRouting>},
                                                                            {"self", make<SelfRouting>},
                                                                            {"inverted", make<InvertedRouting>},
                                                                            {"variational", make<VariationalRouting>},
                                                                            {kBackgroundRule, make<BackgroundRouting>}};
  return rules;
}

}  // namespace

void Routing::show(NamedTensors& shown, const at::Tensor& children, int64_t mapped, const ImageSize& grid) const {
  const ops::NoAutocast no_autocast;
  const at::Tensor coupled = couplings(children);
  if (!coupled.defined()) return;
  const at::Tensor lengths = at::linalg_vector_norm(children.narrow(1, 0, mapped), 2, -1);
  show_couplings(shown, coupled, lengths.unflatten(1, {grid.height, grid.width, -1}));
}

std::unique_ptr<Routing> make_routing(Parameters& parameters, const std::string& name, const RoutingOptions& options) {
  const auto found = built_in_rules().find(options.rule);
  if (found != built_in_rules().end()) return found->second(parameters, name, options);
  const Parameter& weight = parameters.declare(vote_weights(name, options));
  return make_registered_routing(parameters, name, options, weight);
}

bool is_built_in_rule(const std::string& rule) { return built_in_rules().contains(rule); }

void require_routing_rule(const std::string& rule) {
  auto names =
      std::views::keys(built_in_rules()) | std::views::filter([](const auto& name) { return name != kBackgroundRule; });
  if (std::ranges::count(names, rule) == 0) require_registered_rule(rule, {names.begin(), names.end()});
}

}  // namespace flashcaps::nn
