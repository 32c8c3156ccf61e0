// The ways to route vector capsules. routing_rule.cpp has their table.
#pragma once

#include <memory>

#include "base/values.h"
#include "nn/batch_norm.h"

namespace flashcaps::nn {

struct RoutingOptions {
  int64_t children;
  int64_t parents;
  int64_t in_dims;
  int64_t out_dims;
  int64_t iterations;
  // A name in the table, "NAMESPACE::OPERATOR", or one that flashcaps.routing_rule() registered in this process.
  std::string rule;
  bool few_children = false;  // As for ops::vote_weight_deviation().
  int64_t positions = 1;      // The children lie at so many, in turn, and all positions share their parameters.

  int64_t sets() const { return children / positions; }
};

// A rule whose first child stands for the whole image, so that only a head that has such a child can take it.
inline constexpr const char* kBackgroundRule = "background";

// A layer of parents. It declares its own parameters.
class Routing {
 public:
  virtual ~Routing() = default;

  // [B,children,in_dims] -> [B,parents,out_dims]
  virtual at::Tensor operator()(const at::Tensor& children, Mode mode) const = 0;
  // [B,parents,children]; undefined if the rule does not show them.
  virtual at::Tensor couplings(const at::Tensor& /*children*/) const { return {}; }

  // show_couplings(), if there are any. The first `mapped` children lie on a map of size `grid`.
  void show(NamedTensors& shown, const at::Tensor& children, int64_t mapped, const ImageSize& grid) const;
};

std::unique_ptr<Routing> make_routing(Parameters& parameters, const std::string& name, const RoutingOptions& options);
bool is_built_in_rule(const std::string& rule);
// A model with a rule of the user's opens without it, and fails only when it runs. This fails at once.
void require_routing_rule(const std::string& rule);

}  // namespace flashcaps::nn
