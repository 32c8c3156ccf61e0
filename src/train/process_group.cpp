#include "train/process_group.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "base/errors.h"

namespace flashcaps::train {
namespace {

// Large enough to hide a collective's latency, and small enough that one travels while the next is packed.
constexpr size_t kBucketBytes = 16 << 20;

using Tensors = std::vector<at::Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;

struct Bucket {
  Tensors members;
  Tensors joined;  // One tensor, as collectives take it.
  Work work;
};

template <class Call>
void or_lost_contact(const Call& call) {
  try {
    call();
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    throw SystemError(0,
                      "lost contact with another rank, whose own messages may say why; a run that has started goes on "
                      "from its last checkpoint with --resume ({})",
                      cause.substr(0, cause.find('\n')));
  }
}

void send_in_buckets(const Tensors& tensors, const std::function<Work(Tensors&)>& start) {
  const at::NoGradGuard no_grad;
  std::vector<Bucket> buckets;
  Tensors flat;
  for (size_t first = 0, at = 0, bytes = 0; at < tensors.size(); ++at) {
    flat.push_back(tensors[at].flatten());
    bytes += tensors[at].nbytes();
    if (bytes < kBucketBytes && at + 1 < tensors.size()) continue;
    Bucket& bucket = buckets.emplace_back();
    while (first <= at) bucket.members.push_back(tensors[first++]);
    bucket.joined = {at::cat(std::exchange(flat, {}))};
    or_lost_contact([&] { bucket.work = start(bucket.joined); });
    bytes = 0;
  }
  for (const Bucket& bucket : buckets) {
    or_lost_contact([&] { bucket.work->wait(); });  // On a GPU, only the stream waits.
    for (int64_t offset = 0; const at::Tensor& member : bucket.members) {
      member.copy_(bucket.joined.front().narrow(0, offset, member.numel()).view(member.sizes()));
      offset += member.numel();
    }
  }
}

}  // namespace

ProcessGroup::ProcessGroup(std::string group) : group_(std::move(group)) {
  const auto members = c10d::resolve_process_group(group_);
  rank_ = members->getRank();
  size_ = members->getSize();
}

std::span<const int64_t> ProcessGroup::shard_of(std::span<const int64_t> rows) const {
  return rows.subspan(start_of(rank_, std::ssize(rows)), count_of(std::ssize(rows)));
}

void ProcessGroup::sum(const Tensors& tensors) const {
  if (!alone())
    send_in_buckets(tensors, [&](Tensors& bucket) { return c10d::resolve_process_group(group_)->allreduce(bucket); });
}

void ProcessGroup::copy_from_leader(const Tensors& tensors) const {
  if (!alone())
    send_in_buckets(tensors, [&](Tensors& bucket) { return c10d::resolve_process_group(group_)->broadcast(bucket); });
}

std::vector<Json> ProcessGroup::gather(const Json& own) const {
  if (alone()) return {own};
  // Each rank fills its own part of some zeros. CBOR keeps every number exactly, NaN included.
  const std::vector<uint8_t> bytes = Json::to_cbor(own);
  const at::Tensor lengths = at::zeros({size_}, at::kLong);
  lengths[rank_].fill_(std::ssize(bytes));
  sum({lengths});
  const at::Tensor all = at::zeros({lengths.sum().item<int64_t>()}, at::kByte);
  const Tensors parts = all.split_with_sizes({lengths.const_data_ptr<int64_t>(), static_cast<size_t>(size_)});
  std::ranges::copy(bytes, parts[rank_].data_ptr<uint8_t>());
  sum({all});
  std::vector<Json> values;
  for (const at::Tensor& part : parts)
    values.push_back(Json::from_cbor(part.const_data_ptr<uint8_t>(), part.const_data_ptr<uint8_t>() + part.numel()));
  return values;
}

}  // namespace flashcaps::train
