#include "store/provenance.h"

#include <ATen/ATen.h>

#include <unordered_set>

#include "data/copies.h"

namespace flashcaps::store {
namespace {

using data::Identity;
using data::PriorUse;
using data::Role;

constexpr const char* kDigests = "provenance.digests";
constexpr const char* kNames = "provenance.names";
constexpr const char* kFingerprints = "provenance.fingerprints";
constexpr const char* kPriorUses = "provenance.exposures";
constexpr const char* kRoles = "provenance.roles";

// One Value for each row of the tensor.
template <class Value>
std::vector<Value> take_rows(io::TensorFile& file, const char* name, at::ScalarType type) {
  const auto node = file.tensors.extract(name);
  if (node.empty() || node.mapped().scalar_type() != type || node.mapped().nbytes() % sizeof(Value) != 0)
    throw Error("the tensor {} is missing, or of another type", name);
  const auto* values = static_cast<const Value*>(node.mapped().const_data_ptr());
  const size_t count = node.mapped().nbytes() / sizeof(Value);
  return {values, values + count};
}

at::Tensor as_tensor(const auto& rows, at::ScalarType type) {
  std::vector values(rows.begin(), rows.end());
  const auto width = static_cast<int64_t>(sizeof(values[0]) / at::elementSize(type));
  return at::from_blob(values.data(), {std::ssize(values), width}, type).squeeze(1).clone();
}

void add_row(data::Partition& partition, Role role, int64_t row) {
  if (role == Role::kUnused) return;
  (role == Role::kTrain ? partition.train : role == Role::kVal ? partition.val : partition.test).rows.push_back(row);
}

// Gives each image that `copies` does not know the greatest prior use of its relatives. Those share a `family`, unless
// that is below zero.
void spread_to_relatives(const data::Dataset& dataset, const std::vector<std::vector<uint64_t>>& copies,
                         const std::function<int64_t(const data::Sample&)>& family, std::vector<PriorUse>& prior_uses) {
  std::unordered_map<int64_t, PriorUse> greatest;
  for (const bool spreads : {false, true}) {
    for (const auto& [name, split] : dataset.splits) {
      for (const data::Sample& sample : split.samples) {
        if (family(sample) < 0) continue;
        PriorUse& of_family = greatest[family(sample)];
        of_family = std::max(of_family, prior_uses[sample.number]);
        if (spreads && copies[sample.number].empty()) prior_uses[sample.number] = of_family;
      }
    }
  }
}

// Formats 1 and 2 told only what had learnt and what had chosen an epoch. `role` is none outside the training split.
PriorUse prior_use_of_earlier_format(bool has_learnt, bool has_chosen, std::optional<Role> role) {
  if (has_learnt) return PriorUse::kLearnt;
  if (has_chosen) return PriorUse::kChose;
  return role.value_or(Role::kTest) == Role::kTest ? PriorUse::kTested : PriorUse::kNone;
}

}  // namespace

data::Subset Recognition::unseen(const data::Subset& images) const {
  return images.where([&](const data::Sample& sample) { return of(sample) != PriorUse::kLearnt; });
}

Provenance Provenance::of(const data::Dataset& dataset, const data::Partition& partition,
                          std::span<const PriorUse> prior_uses, const Provenance& ancestors) {
  Provenance provenance;
  const data::Split& source = *partition.train.split;
  provenance.roles_ = data::roles_in(source, partition);
  std::unordered_set<uint64_t> recorded;
  const auto add = [&](const Identity& image, PriorUse prior_use) {
    provenance.images_.push_back(image);
    provenance.prior_uses_.push_back(prior_use);
  };
  std::vector<Identity> identities = dataset.identities();
  // A picture that is saved many times would be its own crowd, so the first saving's look stands for them all.
  std::vector<size_t> savings(identities.size());
  for (const int64_t first : dataset.copy_sets()) ++savings[first];
  for (int64_t number = 0; const int64_t first : dataset.copy_sets()) {
    Identity& image = identities[number++];
    if (savings[first] >= data::kCrowd && image.digest != identities[first].digest) image = {image.digest};
  }
  for (const data::Split* split : {&source, dataset.own_split("val"), dataset.own_split("test")}) {
    if (split == nullptr) continue;
    for (const data::Sample& sample : split->samples) {
      add(identities[sample.number], prior_uses[sample.number]);
      recorded.insert(sample.facts().digest);
    }
  }
  for (size_t at = 0; at < ancestors.images_.size(); ++at) {
    if (ancestors.prior_uses_[at] != PriorUse::kNone && !recorded.contains(ancestors.images_[at].digest))
      add(ancestors.images_[at], ancestors.prior_uses_[at]);
  }
  return provenance;
}

Provenance Provenance::take_from(io::TensorFile& file, int64_t classes) {
  Provenance provenance;
  provenance.cross_validation = CrossValidation::take_from(file, classes);
  provenance.roles_ = take_rows<Role>(file, kRoles, at::kByte);
  for (const uint64_t digest : take_rows<uint64_t>(file, kDigests, at::kLong)) provenance.images_.push_back({digest});
  const size_t count = provenance.images_.size();
  const std::string& version = file.metadata.at("format_version");
  if (version == "1") {
    const bool labelled = file.metadata.at("classes") != "[]";
    for (const Role role : provenance.roles_)
      provenance.prior_uses_.push_back(
          prior_use_of_earlier_format(labelled && role == Role::kTrain, labelled && role == Role::kVal, role));
  } else {
    const std::vector<Role>& roles = provenance.roles_;
    for (const uint8_t stored : take_rows<uint8_t>(file, kPriorUses, at::kByte)) {
      const size_t at = provenance.prior_uses_.size();
      const std::optional<Role> role = at < roles.size() ? std::optional(roles[at]) : std::nullopt;
      provenance.prior_uses_.push_back(version == "2" ? prior_use_of_earlier_format(stored == 2, stored == 1, role)
                                                      : static_cast<PriorUse>(stored));
    }
    const auto names = take_rows<uint32_t>(file, kNames, at::kInt);
    const auto fingerprints = take_rows<data::Fingerprint>(file, kFingerprints, at::kHalf);
    if (names.size() != count || fingerprints.size() != count) throw Error("its provenance is incomplete");
    for (size_t at = 0; at < count; ++at)
      provenance.images_[at] = {provenance.images_[at].digest, names[at], fingerprints[at]};
  }
  if (provenance.prior_uses_.size() != count || provenance.roles_.size() > count)
    throw Error("its provenance is incomplete");
  return provenance;
}

void Provenance::add_to(io::TensorFile& file) const {
  file.tensors[kDigests] = as_tensor(std::views::transform(images_, &Identity::digest), at::kLong);
  file.tensors[kNames] = as_tensor(std::views::transform(images_, &Identity::name), at::kInt);
  file.tensors[kFingerprints] = as_tensor(std::views::transform(images_, &Identity::fingerprint), at::kHalf);
  file.tensors[kPriorUses] = as_tensor(prior_uses_, at::kByte);
  file.tensors[kRoles] = as_tensor(roles_, at::kByte);
  cross_validation.add_to(file);
}

void Provenance::add_choosers(const data::Dataset& dataset, const data::Subset& images) {
  std::unordered_set<uint64_t> counted;
  for (size_t at = 0; at < images_.size(); ++at) {
    if (prior_uses_[at] >= PriorUse::kChose) counted.insert(images_[at].digest);
  }
  const std::vector<Identity> identities = dataset.identities();
  for (const data::Sample& sample : images.samples()) {
    if (!counted.insert(sample.facts().digest).second) continue;
    images_.push_back(identities[sample.number]);
    prior_uses_.push_back(PriorUse::kChose);
  }
}

void Provenance::mark_all_as_maybe_learnt() {
  cross_validation = {};
  for (PriorUse& prior_use : prior_uses_) prior_use = std::max(prior_use, PriorUse::kMayBeLearnt);
}

Recognition Provenance::recognise(const data::Dataset& dataset) const {
  Recognition found{std::vector<PriorUse>(dataset.size())};
  if (images_.empty()) return found;
  const std::vector<Identity> identities = dataset.identities();
  const std::vector<std::vector<uint64_t>> copies = data::find_copies(identities, images_, data::Likeness::kAltered);
  std::unordered_map<uint64_t, PriorUse> by_digest;
  for (size_t at = 0; at < images_.size(); ++at)
    by_digest[images_[at].digest] = std::max(by_digest[images_[at].digest], prior_uses_[at]);
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples) {
      PriorUse& prior_use = found.prior_uses[sample.number];
      for (const uint64_t digest : copies[sample.number]) prior_use = std::max(prior_use, by_digest[digest]);
      // Any data set may have a blank image.
      const auto [low, high] = sample.facts().values.all;
      found.shares_images |= !copies[sample.number].empty() && low < high;
    }
  }
  // Format 1 would take its own test split for new images.
  if (has_fingerprints() || dataset.splits.size() == 1) {
    const bool has_new_images = std::ranges::any_of(copies, &std::vector<uint64_t>::empty);
    if (found.shares_images && has_new_images)
      spread_to_relatives(
          dataset, copies, [&](const data::Sample& sample) { return dataset.copy_sets()[sample.number]; },
          found.prior_uses);
    spread_to_relatives(dataset, copies, &data::Sample::group, found.prior_uses);
  }

  const data::Split* split = dataset.training_split();
  if (split == nullptr) return found;
  // Images are paired off in their order, which a multimap keeps; those with the very same pixels first.
  std::multimap<uint64_t, Role> unmatched;
  for (size_t row = 0; row < roles_.size(); ++row) unmatched.emplace(images_[row].digest, roles_[row]);
  std::vector<Role> roles(split->size(), Role::kUnused);
  for (const bool exact : {true, false}) {
    for (int64_t row = 0; row < split->size(); ++row) {
      const data::Sample& sample = split->samples[row];
      const std::vector<uint64_t>& digests = copies[sample.number];
      if (digests.empty() || (digests.front() == sample.facts().digest) != exact) continue;
      for (const uint64_t digest : digests) {
        const auto [match, end] = unmatched.equal_range(digest);
        if (match == end) continue;
        roles[row] = match->second;
        unmatched.erase(match);
        break;
      }
    }
  }
  if (2 * unmatched.size() >= roles_.size()) return found;
  found.partition = {{split}, {split}, {split}};
  // Format 1 did not record that the data's own validation split chose its epoch.
  if (const data::Split* own = dataset.own_split("val"); own != nullptr && !has_fingerprints()) {
    for (const data::Sample& sample : own->samples)
      found.prior_uses[sample.number] = std::max(found.of(sample), PriorUse::kChose);
  }
  for (int64_t row = 0; row < split->size(); ++row) add_row(*found.partition, roles[row], row);
  return found;
}

std::optional<data::Partition> Provenance::stored_partition(const data::Split& split) const {
  // Runs of format 1 skipped some files that can now be read, such as a JPEG without its end marker.
  if (has_fingerprints() && split.size() != std::ssize(roles_)) return std::nullopt;
  data::Partition partition{{&split}, {&split}, {&split}};
  size_t next = 0;
  for (int64_t row = 0; row < split.size() && next < roles_.size(); ++row) {
    if (split.samples[row].facts().digest == images_[next].digest) add_row(partition, roles_[next++], row);
  }
  return next == roles_.size() ? std::optional(partition) : std::nullopt;
}

data::Subset Provenance::validation_images(const data::Split& split) const {
  std::unordered_set<uint64_t> learnt;
  for (size_t at = roles_.size(); at < images_.size(); ++at) {
    if (!data::can_be_held_out(prior_uses_[at])) learnt.insert(images_[at].digest);
  }
  return data::Subset::whole(split).where(
      [&](const data::Sample& sample) { return !learnt.contains(sample.facts().digest); });
}

}  // namespace flashcaps::store
