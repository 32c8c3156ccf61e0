// A researcher's own routing rule, which reaches us as operators that are registered with PyTorch.
//
// Any operator that takes and gives what dynamic_routing does will do. For a Module, flashcaps.routing_rule() registers
// two: NAME.state gives its tensors, and NAME.module calls it with others in their place.
#pragma once

#include "nn/routing_rule.h"

namespace flashcaps::nn {

std::unique_ptr<Routing> make_registered_routing(Parameters& parameters, const std::string& name,
                                                 const RoutingOptions& options, const Parameter& weight);
// `others` are for the message.
void require_registered_rule(const std::string& rule, std::vector<std::string> others = {});

}  // namespace flashcaps::nn
