#include "train/kept_features.h"

#include <ATen/ATen.h>

#include <mutex>
#include <unordered_set>

#include "base/host.h"
#include "base/progress.h"
#include "ops/support.h"

namespace flashcaps::train {
namespace {

// A view depends on the image's contents, and not on its row, which changes as the data grows.
uint64_t key_of(const data::Sample& sample, const data::Augmentation& augment, int64_t view) {
  const uint64_t image = store::FeatureCache::key_of(sample.facts());
  return view == 0 ? image : Random(image)[view][augment.shift][int64_t{augment.flip}][augment.erase].bits();
}

}  // namespace

void KeptFeatures::compute(const store::Classifier& classifier, const Request& request, at::Device device) {
  const at::NoGradGuard no_grad;
  device_ = device;
  views_ = request.views;
  keys_.clear();
  in_memory_.clear();
  const models::FeatureFunction in_bf16 = request.may_use_bf16 ? classifier.model->features_in_bf16() : nullptr;
  try {
    cache_ = store::FeatureCache::to_train(classifier, device, in_bf16 ? "bf16" : "");
    fill(classifier, request, in_bf16);
  } catch (const SystemError& error) {
    keys_.clear();
    throw SystemError(error.code,
                      "{}; the frozen backbone's features need room there, or in the folder that FLASHCAPS_DATA names",
                      error.what());
  }
}

void KeptFeatures::fill(const store::Classifier& classifier, const Request& request,
                        const models::FeatureFunction& in_bf16) {
  constexpr size_t kMostResidentBytes = 512 << 20;
  const store::FeatureCache& cache = cache_.value();
  std::mutex mutex;
  const auto hold = [&](uint64_t key, const at::Tensor& features) {
    const std::scoped_lock lock(mutex);
    if (in_memory_.size() * features.nbytes() < kMostResidentBytes) in_memory_[key] = features;
  };

  struct Missing {
    data::Subset images;
    int64_t view;
  };
  const std::array wanted{std::pair(&request.train, views_), std::pair(&request.val, int64_t{1}),
                          std::pair(&request.fold, int64_t{1})};
  std::vector<Missing> missing;
  std::unordered_set<uint64_t> to_compute;
  for (const auto& [subset, views] : wanted) {
    if (subset->size() == 0) continue;
    std::vector<uint64_t>& keys = keys_[subset->split];
    keys.resize(subset->split->size() * views_);
    for (int64_t view = 0; view < views; ++view) {
      std::vector<char> is_there(subset->size());
      ops::parallel_for(subset->size(), [&, &images = *subset](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) {
          check_interrupt();
          const int64_t row = images.rows[at];
          const uint64_t key = keys[row * views_ + view] = key_of(images.split->samples[row], request.augment, view);
          const at::Tensor features = cache.read(key).features;
          is_there[at] = features.defined() ? 1 : 0;
          if (features.defined()) hold(key, features);
        }
      });
      Missing& part = missing.emplace_back(Missing{{subset->split}, view});
      for (int64_t at = 0; const int64_t row : subset->rows) {
        if (is_there[at++] == 0 && to_compute.insert(keys[row * views_ + view]).second) part.images.rows.push_back(row);
      }
    }
  }

  Progress progress("image", 0, std::ssize(to_compute), 2);
  if (!to_compute.empty())
    progress.print(fmt::format("computing the frozen backbone's features once, for {} images", to_compute.size()));
  int64_t done = 0;
  for (const Missing& part : missing) {
    const auto keep = [&](const data::Batch& batch) {
      std::vector<int64_t> keys(batch.rows.size());
      std::ranges::transform(batch.rows, keys.begin(),
                             [&](int64_t row) { return keys_.at(part.images.split)[row * views_ + part.view]; });
      const at::Tensor images =
          part.view == 0 ? batch.images : request.augment(batch.images, keys, Random(0), {Random(0)});
      const store::FeatureCache::Record packed =
          cache.pack(in_bf16 ? in_bf16(images) : classifier.model->features(images, nn::Mode::kPredict), images);
      ops::parallel_for(std::ssize(keys), [&](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) {
          cache.write(keys[at], {packed.features[at], packed.texture[at]});
          hold(keys[at], packed.features[at]);
        }
      });
      progress.advance(done += std::ssize(keys));
      io::release_pages(part.images.split->file);
    };
    data::for_each_batch(part.images, device_.is_cpu() ? 8 : 32, classifier.preprocessing, device_, keep);
  }
}

at::Tensor KeptFeatures::gather(const data::Split& split, std::span<const int64_t> rows,
                                const std::function<int64_t(int64_t)>& view_of) const {
  const at::Tensor& like = cache_.value().like_features();
  const at::Tensor packed = like.new_empty({std::ssize(rows), like.size(0)});
  ops::parallel_for(packed.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      const uint64_t key = keys_.at(&split)[rows[at] * views_ + view_of(rows[at])];
      const at::Tensor own = in_memory_.contains(key) ? in_memory_.at(key) : cache_.value().read(key, false).features;
      if (!own.defined()) throw Error("the run's features have been removed from the cache; go on with --resume");
      std::memcpy(static_cast<char*>(packed.data_ptr()) + at * like.nbytes(), own.const_data_ptr(), like.nbytes());
    }
  });
  return ops::upload(packed, device_);
}

at::Tensor KeptFeatures::of(const data::Split& split, std::span<const int64_t> rows, const Random* random) const {
  return cache_.value().unpack(
      gather(split, rows, [&](int64_t row) { return random != nullptr ? (*random)[row].below(views_) : 0; }));
}

at::Tensor KeptFeatures::in_view(const data::Split& split, std::span<const int64_t> rows, int64_t view) const {
  return cache_.value().unpack(gather(split, rows, [&](int64_t /*row*/) { return view; }));
}

at::Tensor KeptFeatures::local_of(const data::Split& split, std::span<const int64_t> rows, const Random& random) const {
  return cache_.value().local_map(gather(split, rows, [&](int64_t row) { return random[row].below(views_); }));
}

std::function<at::Tensor(const data::Split&, const data::Batch&)> KeptFeatures::lookup() const {
  if (empty()) return nullptr;
  return [this](const data::Split& split, const data::Batch& batch) {
    const auto is_kept = [&](int64_t row) { return keys_.contains(&split) && keys_.at(&split)[row * views_] != 0; };
    return std::ranges::all_of(batch.rows, is_kept) ? of(split, batch.rows) : at::Tensor();
  };
}

}  // namespace flashcaps::train
