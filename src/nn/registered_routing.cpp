#include "nn/registered_routing.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/errors.h"
#include "ops/support.h"

namespace flashcaps::nn {
namespace {

constexpr std::string_view kRulePrefix = "flashcaps_rules::";

std::optional<c10::OperatorHandle> find_rule(const std::string& rule, const char* overload) {
  return c10::Dispatcher::singleton().findSchema(
      {rule.find("::") == std::string::npos ? std::string(kRulePrefix) + rule : rule, overload});
}

// Further values may have defaults.
bool has_types(const std::vector<c10::Argument>& values, std::initializer_list<c10::TypeKind> kinds) {
  const auto end = std::find_if(values.begin() + std::min(std::ssize(values), std::ssize(kinds)), values.end(),
                                [](const c10::Argument& value) { return value.default_value().has_value(); });
  return std::ranges::equal(std::span(values.begin(), end), kinds, {},
                            [](const c10::Argument& value) { return value.type()->kind(); });
}

c10::Stack call_boxed(const c10::OperatorHandle& rule, c10::Stack arguments) {
  rule.schema().checkAndNormalizeInputs(arguments);
  rule.callBoxed(arguments);
  return arguments;
}

class RegisteredRouting final : public Routing {
 public:
  RegisteredRouting(Parameters& parameters, const std::string& name, const RoutingOptions& options,
                    const Parameter& weight)
      : options_(options), prefix_(name + ".rule."), parameters_(parameters), weight_(weight) {
    const auto state = find_rule(options.rule, "state");
    if (!state) {
      if (!find_rule(options.rule, "")) parameters.accept_any(prefix_);
      return;
    }
    // The names, the first values, which of them learn, and which are statistics.
    const auto first_state = [options, state = *state](uint64_t seed) {
      return call_boxed(
          state, {options.children, options.in_dims, options.parents, options.out_dims, static_cast<int64_t>(seed)});
    };
    const c10::Stack first = first_state(0);
    for (size_t at = 0; at < first[0].toListRef().size(); ++at) {
      parameters.declare({.name = prefix_ + first[0].toListRef()[at].toStringRef(),
                          .shape = first[1].toTensorList().get(at).sizes().vec(),
                          .lr_scale = first[2].toBoolList()[at] ? 1.0 : 0.0,
                          .per_class = true,
                          .is_statistic = first[3].toBoolList()[at],
                          .first_value = [=](uint64_t seed) { return first_state(seed)[1].toTensorList().get(at); }});
    }
  }

  at::Tensor operator()(const at::Tensor& children, Mode mode) const override {
    at::Tensor parents = run("forward", children, mode == Mode::kTrain);
    require_shape("give", parents, options_.out_dims);
    return parents;
  }

  at::Tensor couplings(const at::Tensor& children) const override {
    if (!find_rule(options_.rule, "module")) return {};
    at::Tensor found = run("couplings", children, false);
    if (found.defined()) require_shape("have couplings of", found, options_.children);
    return found;
  }

 private:
  at::Tensor run(const char* method, const at::Tensor& children, bool training) const {
    const ops::NoAutocast no_autocast;  // As ours, so that rules compare at one precision.
    // A rule gets a matrix for each child, whether they share or not.
    c10::Stack arguments{children, weight_.value.repeat({options_.positions, 1, 1, 1}), options_.iterations};
    const auto module = find_rule(options_.rule, "module");
    if (!module) require_registered_rule(options_.rule);
    c10::List<std::string> names;
    std::vector<at::Tensor> values;
    for (const Parameter& parameter : parameters_.all()) {
      if (!parameter.name.starts_with(prefix_)) continue;
      names.push_back(parameter.name.substr(prefix_.size()));
      values.push_back(parameter.value);
    }
    if (module) arguments.insert(arguments.end(), {method, training, names, values});
    const c10::IValue result = call_boxed(module ? *module : find_rule(options_.rule, "").value(), arguments).front();
    return result.isNone() ? at::Tensor() : result.toTensor();
  }

  void require_shape(const char* verb, const at::Tensor& result, int64_t last) const {
    if (result.defined() && result.dim() == 3 && result.size(1) == options_.parents && result.size(2) == last) return;
    throw Error("the routing rule {} must {} [batch, {}, {}], and gave {}", options_.rule, verb, options_.parents, last,
                result.defined() ? fmt::format("{}", result.sizes().vec()) : "None");
  }

  RoutingOptions options_;
  std::string prefix_;
  const Parameters& parameters_;
  const Parameter& weight_;
};

}  // namespace

void require_registered_rule(const std::string& rule, std::vector<std::string> others) {
  if (find_rule(rule, "module")) return;
  const auto found = find_rule(rule, "");
  if (!found) {
    for (const c10::OperatorName& other : c10::Dispatcher::singleton().getAllOpNames()) {
      if (other.name.starts_with(kRulePrefix) && other.overload_name == "module")
        others.push_back(other.name.substr(kRulePrefix.size()));
    }
    if (others.empty()) others.emplace_back("dynamic");
    throw UsageError("{} A rule of your own works only in a Python program that registers it",
                     unknown_name("routing rule", rule, others).what());
  }
  using enum c10::TypeKind;
  if (!has_types(found->schema().arguments(), {TensorType, TensorType, IntType}) ||
      !has_types(found->schema().returns(), {TensorType})) {
    throw UsageError("the routing rule {} must take (Tensor u, Tensor weight, int iterations) and give a tensor", rule);
  }
}

std::unique_ptr<Routing> make_registered_routing(Parameters& parameters, const std::string& name,
                                                 const RoutingOptions& options, const Parameter& weight) {
  return std::make_unique<RegisteredRouting>(parameters, name, options, weight);
}

}  // namespace flashcaps::nn
