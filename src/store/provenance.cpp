#include "store/provenance.h"

#include <ATen/ATen.h>

#include <unordered_set>

#include "data/copies.h"

namespace flashcaps::store {
namespace {

using data::Exposure;
using data::Identity;
using data::Role;

constexpr const char* kDigests = "provenance.digests";
constexpr const char* kNames = "provenance.names";
constexpr const char* kFingerprints = "provenance.fingerprints";
constexpr const char* kExposures = "provenance.exposures";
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

void add_row(data::Division& division, Role role, int64_t row) {
  if (role == Role::kUnused) return;
  (role == Role::kTrain ? division.train : role == Role::kVal ? division.val : division.test).rows.push_back(row);
}

// Gives each image that `copies` does not know the greatest exposure of its relatives. Those share a `family`, unless
// that is below zero.
void spread_to_relatives(const data::Dataset& dataset, const std::vector<std::vector<uint64_t>>& copies,
                         const std::function<int64_t(const data::Sample&)>& family, std::vector<Exposure>& exposures) {
  std::unordered_map<int64_t, Exposure> greatest;
  for (const bool spreads : {false, true}) {
    for (const auto& [name, split] : dataset.splits) {
      for (const data::Sample& sample : split.samples) {
        if (family(sample) < 0) continue;
        Exposure& of_family = greatest[family(sample)];
        of_family = std::max(of_family, exposures[sample.number]);
        if (spreads && copies[sample.number].empty()) exposures[sample.number] = of_family;
      }
    }
  }
}

// Formats 1 and 2 told only what had learnt and what had chosen an epoch. `role` is none outside the training split.
Exposure exposure_of_earlier_format(bool has_learnt, bool has_chosen, std::optional<Role> role) {
  if (has_learnt) return Exposure::kLearnt;
  if (has_chosen) return Exposure::kChose;
  return role.value_or(Role::kTest) == Role::kTest ? Exposure::kTested : Exposure::kNone;
}

}  // namespace

data::Subset Recognition::unseen(const data::Subset& images) const {
  return images.where([&](const data::Sample& sample) { return of(sample) != Exposure::kLearnt; });
}

Provenance Provenance::of(const data::Dataset& dataset, const data::Division& division,
                          std::span<const Exposure> exposures, const Provenance& ancestors) {
  Provenance provenance;
  const data::Split& source = *division.train.split;
  provenance.roles_ = data::roles_in(source, division);
  std::unordered_set<uint64_t> recorded;
  const auto add = [&](const Identity& image, Exposure exposure) {
    provenance.images_.push_back(image);
    provenance.exposures_.push_back(exposure);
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
      add(identities[sample.number], exposures[sample.number]);
      recorded.insert(sample.facts().digest);
    }
  }
  for (size_t at = 0; at < ancestors.images_.size(); ++at) {
    if (ancestors.exposures_[at] != Exposure::kNone && !recorded.contains(ancestors.images_[at].digest))
      add(ancestors.images_[at], ancestors.exposures_[at]);
  }
  return provenance;
}

Provenance Provenance::take_from(io::TensorFile& file) {
  Provenance provenance;
  provenance.roles_ = take_rows<Role>(file, kRoles, at::kByte);
  for (const uint64_t digest : take_rows<uint64_t>(file, kDigests, at::kLong)) provenance.images_.push_back({digest});
  const size_t count = provenance.images_.size();
  const std::string& version = file.metadata.at("format_version");
  if (version == "1") {
    const bool labelled = file.metadata.at("classes") != "[]";
    for (const Role role : provenance.roles_)
      provenance.exposures_.push_back(
          exposure_of_earlier_format(labelled && role == Role::kTrain, labelled && role == Role::kVal, role));
  } else {
    const std::vector<Role>& roles = provenance.roles_;
    for (const uint8_t stored : take_rows<uint8_t>(file, kExposures, at::kByte)) {
      const size_t at = provenance.exposures_.size();
      const std::optional<Role> role = at < roles.size() ? std::optional(roles[at]) : std::nullopt;
      provenance.exposures_.push_back(version == "2" ? exposure_of_earlier_format(stored == 2, stored == 1, role)
                                                     : static_cast<Exposure>(stored));
    }
    const auto names = take_rows<uint32_t>(file, kNames, at::kInt);
    const auto fingerprints = take_rows<data::Fingerprint>(file, kFingerprints, at::kHalf);
    if (names.size() != count || fingerprints.size() != count) throw Error("its provenance is incomplete");
    for (size_t at = 0; at < count; ++at)
      provenance.images_[at] = {provenance.images_[at].digest, names[at], fingerprints[at]};
  }
  if (provenance.exposures_.size() != count || provenance.roles_.size() > count)
    throw Error("its provenance is incomplete");
  return provenance;
}

void Provenance::add_to(io::TensorFile& file) const {
  file.tensors[kDigests] = as_tensor(std::views::transform(images_, &Identity::digest), at::kLong);
  file.tensors[kNames] = as_tensor(std::views::transform(images_, &Identity::name), at::kInt);
  file.tensors[kFingerprints] = as_tensor(std::views::transform(images_, &Identity::fingerprint), at::kHalf);
  file.tensors[kExposures] = as_tensor(exposures_, at::kByte);
  file.tensors[kRoles] = as_tensor(roles_, at::kByte);
}

void Provenance::add_choosers(const data::Dataset& dataset, const data::Subset& images) {
  std::unordered_set<uint64_t> counted;
  for (size_t at = 0; at < images_.size(); ++at) {
    if (exposures_[at] >= Exposure::kChose) counted.insert(images_[at].digest);
  }
  const std::vector<Identity> identities = dataset.identities();
  for (const data::Sample& sample : images.samples()) {
    if (!counted.insert(sample.facts().digest).second) continue;
    images_.push_back(identities[sample.number]);
    exposures_.push_back(Exposure::kChose);
  }
}

void Provenance::doubt_held_out_images() {
  for (Exposure& exposure : exposures_) exposure = std::max(exposure, Exposure::kMayBeLearnt);
}

Recognition Provenance::recognise(const data::Dataset& dataset) const {
  Recognition found{std::vector<Exposure>(dataset.size())};
  if (images_.empty()) return found;
  const std::vector<Identity> identities = dataset.identities();
  const std::vector<std::vector<uint64_t>> copies = data::find_copies(identities, images_, data::Likeness::kAltered);
  std::unordered_map<uint64_t, Exposure> by_digest;
  for (size_t at = 0; at < images_.size(); ++at)
    by_digest[images_[at].digest] = std::max(by_digest[images_[at].digest], exposures_[at]);
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples) {
      Exposure& exposure = found.exposures[sample.number];
      for (const uint64_t digest : copies[sample.number]) exposure = std::max(exposure, by_digest[digest]);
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
          found.exposures);
    spread_to_relatives(dataset, copies, &data::Sample::group, found.exposures);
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
  found.division = {{split}, {split}, {split}};
  for (int64_t row = 0; row < split->size(); ++row) add_row(*found.division, roles[row], row);
  return found;
}

std::optional<data::Division> Provenance::stored_division(const data::Split& split) const {
  // Runs of format 1 skipped some files that can now be read, such as a JPEG without its end marker.
  if (has_fingerprints() && split.size() != std::ssize(roles_)) return std::nullopt;
  data::Division division{{&split}, {&split}, {&split}};
  size_t next = 0;
  for (int64_t row = 0; row < split.size() && next < roles_.size(); ++row) {
    if (split.samples[row].facts().digest == images_[next].digest) add_row(division, roles_[next++], row);
  }
  return next == roles_.size() ? std::optional(division) : std::nullopt;
}

data::Subset Provenance::validation_images(const data::Split& split) const {
  std::unordered_set<uint64_t> learnt;
  for (size_t at = roles_.size(); at < images_.size(); ++at) {
    if (!data::can_be_held_out(exposures_[at])) learnt.insert(images_[at].digest);
  }
  return data::Subset::whole(split).where(
      [&](const data::Sample& sample) { return !learnt.contains(sample.facts().digest); });
}

}  // namespace flashcaps::store
