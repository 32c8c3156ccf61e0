#include "nn/routing_rule.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/ranges.h>

#include "base/errors.h"
#include "flashcaps/routing.h"
#include "ops/support.h"

namespace flashcaps::nn {
namespace {

constexpr std::string_view kRulePrefix = "flashcaps_rules::";

bool has_types(const std::vector<c10::Argument>& values, std::initializer_list<c10::TypeKind> kinds) {
  return std::ranges::equal(values, kinds, {}, [](const c10::Argument& value) { return value.type()->kind(); });
}

c10::OperatorHandle find_rule(const std::string& name) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto rule =
      dispatcher.findSchema({name.find("::") == std::string::npos ? std::string(kRulePrefix) + name : name, ""});
  if (!rule) {
    std::vector<std::string> known{kDynamicRouting};
    for (const c10::OperatorName& other : dispatcher.getAllOpNames()) {
      if (other.name.starts_with(kRulePrefix)) known.push_back(other.name.substr(kRulePrefix.size()));
    }
    throw UsageError("{} A rule of your own works only in a Python program that registers it",
                     unknown_name("routing rule", name, known).what());
  }
  using enum c10::TypeKind;
  if (!has_types(rule->schema().arguments(), {TensorType, TensorType, IntType}) ||
      !has_types(rule->schema().returns(), {TensorType})) {
    throw UsageError("the routing rule {} must take (Tensor u, Tensor weight, int iterations) and give a tensor", name);
  }
  return *rule;
}

}  // namespace

void require_routing_rule(const std::string& name) {
  if (name != kDynamicRouting) find_rule(name);
}

at::Tensor route_by_rule(const std::string& name, const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  if (name == kDynamicRouting) return dynamic_routing(u, weight, iterations);
  const ops::NoAutocast no_autocast;  // As ours, so that rules compare at one precision.
  c10::Stack stack{u, weight, iterations};
  find_rule(name).callBoxed(stack);
  at::Tensor parents = stack.front().toTensor();
  if (parents.dim() != 3 || parents.sym_sizes().slice(1) != weight.sym_sizes().slice(1, 2)) {
    throw Error("the routing rule {} must give [batch, {}, {}], and gave {}", name, weight.size(1), weight.size(2),
                parents.sizes().vec());
  }
  return parents;
}

}  // namespace flashcaps::nn
