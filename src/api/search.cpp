// `embed` and `neighbors`.
#include <ATen/ATen.h>

#include "api/inputs.h"
#include "data/known.h"
#include "data/plot.h"
#include "devices/compute.h"
#include "eval/selection.h"
#include "io/output.h"
#include "search/embedding.h"
#include "search/grid.h"
#include "search/nearest.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostGridImages = 2500;

// The images that an origin names.
class Gallery {
 public:
  Gallery(const store::Classifier& classifier, search::Origin origin, bool strict)
      : classifier_(classifier), origin_(std::move(origin)) {
    data::LoadOptions options = classifier.load_options(origin_.reading, strict);
    options.labels = data::Labels::kOptional;
    dataset_ = data::load_dataset(origin_.data, options);
    // Recognising the run's images takes time, and "all" does not need it.
    subsets_ = eval::Selector(dataset_, origin_.split == "all" ? store::Provenance() : classifier.provenance)
                   .take(origin_.split, origin_.limit)
                   .subsets;
    origin_.data = data::absolute_data(origin_.data);
  }
  // The subsets point into the data set.
  Gallery(const Gallery&) = delete;
  Gallery& operator=(const Gallery&) = delete;

  // Keeps the images of these names, in their order. One that has gone is left out.
  void keep(const std::vector<std::string>& names) {
    std::unordered_map<std::string, std::pair<const data::Split*, int64_t>> places;
    for (const data::Subset& subset : std::exchange(subsets_, {})) {
      for (const int64_t row : subset.rows)
        places.try_emplace(dataset_.name_of(subset.split->samples[row]), subset.split, row);
    }
    for (const std::string& name : names) {
      if (!places.contains(name)) continue;
      const auto [split, row] = places.at(name);
      if (subsets_.empty() || subsets_.back().split != split) subsets_.push_back({split});
      subsets_.back().rows.push_back(row);
    }
  }

  std::string digest() const { return search::images_digest(subsets_); }

  search::Embedding embed(const search::Embedder& embedder) const {
    search::Embedding embedding = embedder(dataset_, subsets_);
    embedding.origin = origin_;
    return embedding;
  }

  // As the model sees it.
  at::Tensor image(int64_t index) const {
    auto subset = subsets_.begin();
    for (; index >= subset->size(); ++subset) index -= subset->size();
    return classifier_.preprocessing(subset->split->picture(subset->rows[index]));
  }

 private:
  const store::Classifier& classifier_;
  search::Origin origin_;
  data::Dataset dataset_;
  std::vector<data::Subset> subsets_;
};

search::Origin origin_of(const Collection& images, const DataOptions& reading) {
  return {images.data, images.split.value_or("all"), images.limit, reading.settings};
}

search::Embedding open_saved(const NeighborsRequest& request, const store::Classifier& classifier) {
  if (request.images.split || request.images.limit > 0)
    throw UsageError("a saved embedding is searched whole; give --split and --limit to embed");
  search::Embedding embedding = search::load_embedding(request.images.data);
  if (embedding.model_digest != search::model_digest(classifier)) {
    throw Error("{} was made by another model than {}; embed again with this one", request.images.data,
                request.model.string());
  }
  if (request.features && *request.features != embedding.features)
    throw UsageError("{} holds the features {:?}; drop --features, or embed again", request.images.data,
                     embedding.features);
  return embedding;
}

std::unique_ptr<Gallery> reopen_images(const search::Embedding& saved, const store::Classifier& classifier) {
  const std::string& data = saved.origin.data;
  const bool exists = data::can_locate_data(data);
  auto gallery = exists ? std::make_unique<Gallery>(
                              classifier, search::Origin{data, saved.origin.split, 0, saved.origin.reading}, false)
                        : nullptr;
  // By name, since the rule by which a limit draws its sample may have changed.
  if (exists && gallery->digest() != saved.images_digest) gallery->keep(saved.paths);
  if (!exists || gallery->digest() != saved.images_digest) {
    throw Error("--grid needs the embedding's images, and {} has {}; embed again, or give the images as --data", data,
                exists ? "changed" : "gone");
  }
  return gallery;
}

struct Queries {
  std::vector<std::string> names;
  std::vector<at::Tensor> vectors;
  std::vector<at::Tensor> images;  // Only for a grid.
};

Queries read_queries(const NeighborsRequest& request, const store::Classifier& classifier,
                     const search::Embedder& embedder, at::Device device) {
  const at::NoGradGuard no_grad;
  if (classifier.reading.tile > 0) throw UsageError("a model that takes tiles has no one vector for an image");
  // It has no files, but rounds the features as those of the searched images are.
  const auto cache = store::FeatureCache::to_predict(classifier, device, 0, store::FeatureCache::Purpose::kEmbedding);
  Queries queries;
  const auto add = [&](const std::vector<std::string>& names, const at::Tensor& images) {
    std::ranges::copy(names, std::back_inserter(queries.names));
    if (request.grid && std::ssize(queries.names) * (1 + request.topk) > kMostGridImages)
      throw UsageError("a grid holds at most {} images; give fewer queries or a lower --topk", kMostGridImages);
    std::ranges::move(
        embedder(cache.complete(std::vector<store::FeatureCache::Record>(names.size()), {}, images).features).unbind(),
        std::back_inserter(queries.vectors));
    if (request.grid) std::ranges::move(images.unbind(), std::back_inserter(queries.images));
  };
  Inputs({request.queries.begin(), request.queries.end()}, classifier, request.reading)
      .for_each_batch(request.compute.batch_size, [&](const InputBatch& batch) { add(batch.names, batch.images); });
  return queries;
}

}  // namespace

EmbedResult embed(const EmbedRequest& request) {
  const search::EmbeddingOutput out(io::with_extension(request.out, "--out", ".npy"));
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = store::Classifier::load(request.model, device);
  const search::Embedder embedder(classifier, request.features, request.compute.batch_size, device);
  const Gallery gallery(classifier, origin_of(request.images, request.reading), request.reading.strict);
  const search::Embedding embedding = gallery.embed(embedder);
  out.write(embedding);
  return {request.out,        search::description_of(request.out), embedding.origin.split,
          embedding.features, embedding.vectors.size(0),           embedding.vectors.size(1)};
}

std::vector<Neighbors> neighbors(const NeighborsRequest& request) {
  std::optional<io::Output> grid_file;
  if (request.grid)
    grid_file =
        io::Output(io::with_extension(*request.grid, "--grid", ".png"), {"a grid of neighbours", search::is_grid_file});
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = store::Classifier::load(request.model, device);
  const bool saved = search::is_saved_embedding(request.images.data);
  search::Embedding embedding = saved ? open_saved(request, classifier) : search::Embedding();
  const search::Embedder embedder(classifier, saved ? embedding.features : request.features, request.compute.batch_size,
                                  device);
  const Queries queries = read_queries(request, classifier, embedder, device);

  std::unique_ptr<Gallery> gallery;
  if (saved) {
    if (request.grid) gallery = reopen_images(embedding, classifier);
  } else {
    gallery = std::make_unique<Gallery>(classifier, origin_of(request.images, request.reading), request.reading.strict);
    embedding = gallery->embed(embedder);
  }

  std::vector<Neighbors> result;
  std::vector<at::Tensor> cells;
  for (size_t query = 0; query < queries.names.size(); ++query) {
    const auto found = search::nearest(queries.vectors[query], embedding.vectors, request.topk);
    result.push_back({queries.names[query]});
    for (const auto& [index, distance] : found) {
      result.back().neighbors.push_back(
          {index, embedding.paths[index],
           embedding.labels.empty() ? std::nullopt : std::optional(embedding.labels[index]), distance});
    }
    if (!request.grid) continue;
    cells.push_back(queries.images[query]);
    for (const search::Neighbor& neighbor : found) cells.push_back(gallery->image(neighbor.index));
  }
  if (grid_file) {
    const at::Tensor grid =
        search::draw_grid(data::as_shown(at::stack(cells)).unflatten(0, {std::ssize(queries.names), -1}));
    grid_file->write({search::encode_grid(grid)});
  }
  return result;
}

}  // namespace flashcaps::api
