#include "api/recordings.h"

#include <ATen/ATen.h>

namespace flashcaps::api {

void Recordings::add(const InputBatch& batch, const store::Verdict& verdict) {
  for (size_t row = 0; row < batch.names.size(); ++row) {
    // An unreadable first window is missing.
    const std::string recording = data::recording_of(batch.names[row]);
    if (!data::continues_a_recording(batch.names[row]) || waiting_.names.empty() ||
        waiting_.names.back() != recording) {
      waiting_.names.push_back(recording);
      waiting_.files.push_back(batch.files[row]);
    }
    owners_.push_back(std::ssize(waiting_.names) - 1);
  }
  verdicts_.push_back({verdict, {verdict.output.scores}, verdict.unknown});
  if (data::recording_of(batch.names.back()) == batch.names.back()) flush();
}

void Recordings::flush() {
  if (owners_.empty()) return;
  const auto mean = [&](const auto& part_of) {
    std::vector<at::Tensor> parts(verdicts_.size());
    std::ranges::transform(verdicts_, parts.begin(), part_of);
    if (!parts.front().defined()) return at::Tensor();
    const at::Tensor rows = at::cat(parts).to(at::kFloat).view({std::ssize(owners_), -1});
    const at::Tensor owners = at::tensor(owners_).to(rows.device());
    return rows.new_zeros({std::ssize(waiting_.names), rows.size(1)}).index_add_(0, owners, rows) /
           owners.bincount().unsqueeze(1);
  };
  const at::Tensor scores = mean([](const store::Verdict& of) { return of.output.scores; });
  const at::Tensor probabilities = mean([](const store::Verdict& of) { return of.probabilities; });
  const at::Tensor unknown = mean([](const store::Verdict& of) { return of.unknown; });
  visit_(waiting_, {{{}, classifier_.decide(scores, probabilities), probabilities},
                    {scores},
                    unknown.defined() ? unknown.squeeze(1) > 0.5 : unknown});
  waiting_ = {};
  owners_.clear();
  verdicts_.clear();
}

}  // namespace flashcaps::api
