// A researcher's own routing: an operator, registered with PyTorch, that takes and gives what dynamic_routing does.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace flashcaps::nn {

inline constexpr const char* kDynamicRouting = "dynamic";

// `name` is kDynamicRouting, "NAMESPACE::OPERATOR", or one that flashcaps.routing_rule() registered in this process.
void require_routing_rule(const std::string& name);
at::Tensor route_by_rule(const std::string& name, const at::Tensor& u, const at::Tensor& weight, int64_t iterations);

}  // namespace flashcaps::nn
