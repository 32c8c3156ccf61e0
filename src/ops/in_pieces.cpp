#include "ops/in_pieces.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <atomic>

#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// 128 MiB of votes. A backward holds up to eight arrays of that size.
std::atomic<int64_t> floats_per_piece = int64_t{1} << 25;

// Autograd takes only defined tensors in a list, so this puts the others back.
struct PieceWork : torch::CustomClassHolder {
  PlainWork work;
  std::vector<bool> is_defined;

  at::Tensor operator()(at::TensorList defined) const {
    variable_list inputs;
    for (auto next = defined.begin(); const bool has : is_defined) inputs.push_back(has ? *next++ : at::Tensor());
    return work(inputs);
  }
};

struct Recomputed : torch::autograd::Function<Recomputed> {
  static at::Tensor forward(AutogradContext* context, at::TensorList inputs, c10::intrusive_ptr<PieceWork> work) {
    context->save_for_backward(inputs.vec());
    at::Tensor result = (*work)(inputs);
    context->saved_data["work"] = c10::IValue::make_capsule(std::move(work));
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const auto work = c10::static_intrusive_pointer_cast<PieceWork>(context->saved_data["work"].toCapsule());
    variable_list grads = differentiable_gradients(context->get_saved_variables(), grad_outputs[0], *work);
    grads.emplace_back();
    return grads;
  }
};

// A compiler plans its own memory, and an exported graph must fit every batch.
bool is_traced(const at::Tensor& input) {
  return needs_twin(input) ||
         (input.defined() &&
          input.key_set().has_any(c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::Functionalize})));
}

}  // namespace

at::Tensor in_pieces(const PlainWork& work, const std::vector<at::Tensor>& inputs, size_t batched,
                     const c10::SymInt& floats_per_sample) {
  if (std::ranges::any_of(inputs, is_traced) || inputs[0].size(0) * floats_per_sample.expect_int() <= floats_per_piece)
    return work(inputs);
  const int64_t samples = std::max<int64_t>(1, floats_per_piece / floats_per_sample.expect_int());
  const auto of_piece = c10::make_intrusive<PieceWork>();
  of_piece->work = work;
  std::vector<variable_list> pieces(kernels::ceil_div(inputs[0].size(0), samples));
  for (size_t at = 0; at < inputs.size(); ++at) {
    of_piece->is_defined.push_back(inputs[at].defined());
    if (!inputs[at].defined()) continue;
    const variable_list parts = at < batched ? inputs[at].split(samples) : variable_list(pieces.size(), inputs[at]);
    for (size_t piece = 0; piece < pieces.size(); ++piece) pieces[piece].push_back(parts[piece]);
  }
  variable_list results;
  for (const variable_list& piece : pieces) results.push_back(Recomputed::apply(at::TensorList(piece), of_piece));
  return at::cat(results);
}

// For tests. It returns the earlier size.
TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_use_pieces_of(int floats) -> int", [](int64_t floats) { return floats_per_piece.exchange(floats); });
}

}  // namespace flashcaps::ops
