// Keeps the memory of the plain operators, which store votes, within bounds.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace flashcaps::ops {

using PlainWork = std::function<at::Tensor(const std::vector<at::Tensor>& inputs)>;

// work(inputs), where the first `batched` inputs and the result have samples along their first axis. Inputs after the
// first may be undefined.
//
// If the samples' votes would be large, it takes a few samples at a time and keeps only their inputs. The backward then
// calls `work` again, which must therefore own all that it uses.
at::Tensor in_pieces(const PlainWork& work, const std::vector<at::Tensor>& inputs, size_t batched,
                     const c10::SymInt& floats_per_sample);

}  // namespace flashcaps::ops
