// `review`: chooses the images of the page, and gathers what templates/review.js needs.
#include <ATen/ATen.h>

#include <unordered_set>

#include "api/loaded_model.h"
#include "api/run_report.h"
#include "base/progress.h"
#include "data/as_table.h"
#include "data/path_pattern.h"
#include "eval/evidence.h"
#include "eval/folds.h"
#include "io/csv.h"
#include "nn/layers.h"
#include "ops/conv2d/inference.h"
#include "report/pictures.h"
#include "search/teaching.h"

namespace flashcaps::api {
namespace {

constexpr int64_t kMostCompared = 5000;  // Labelled images, and unlabelled ones beyond those that are shown.
constexpr int64_t kNearestShown = 4;

// An image on the page.
struct Card {
  Path file;
  std::optional<int32_t> sample;  // Its number, if it has a label.
  tasks::Outcomes::Labels predicted;
  std::vector<float> probabilities;
};

class Review {
 public:
  explicit Review(const ReviewRequest& request)
      : request_(request), model_(request.model, request.compute), classifier_(model_.classifier()) {
    classifier_.task->require(tasks::Need::kClasses, "review");
    if (classifier_.preprocessing.takes_signals())
      throw UsageError("review is for images, and the model takes signals");
    dataset_ = data::load_dataset(request.data ? *request.data : data_of_run(),
                                  classifier_.load_options(request.reading.settings, request.reading.strict));
    const std::vector<Path> folders = data::folders_of_files(dataset_);
    files_.resize(dataset_.size());
    for (const auto& [name, split] : dataset_.splits) {
      for (const data::Sample& sample : split.samples)
        files_[sample.number] = (folders[sample.source] / dataset_.name_of(sample)).lexically_normal();
    }
    if (dataset_.training_split() == nullptr) throw Error("the data has no train split to review");
    embed_labelled();
  }

  ReviewResult write(const io::Output& page) {
    std::vector<Card> cards = suspects();
    std::ranges::move(unlabelled(), std::back_inserter(cards));
    ReviewResult result{page.path()};
    Json contents = table();
    draw(cards, contents);
    for (const Card& card : cards) {
      (card.sample ? result.suspects : result.unlabeled)
          .push_back({card.file, tasks::label_text(card.predicted, classifier_.classes()),
                      card.sample ? std::optional(labels_[*card.sample]) : std::nullopt});
    }
    // Under it the browser keeps the user's decisions, which stay valid for as long as the table is the same.
    contents["id"] = fmt::format("{:016x}", hash_bytes(to_text({contents["rows"], contents["classes"]})));
    page.write({report::review_page(std::filesystem::canonical(request_.model).filename(), contents).html});
    return result;
  }

 private:
  std::string data_of_run() const {
    if (!std::filesystem::is_directory(request_.model)) throw UsageError("a model file needs --data");
    return report::Record::read(report::runs_in(request_.model).front()).options.data.value_or("");
  }

  // What the head sees of whole images. Of folds, the first one's will do. -> unit vectors [B,dims], on the CPU
  at::Tensor vectors_of(const at::Tensor& features) const {
    const at::Tensor own = features.narrow(1, 0, classifier_.model->backbone->shape.channels);
    const at::Tensor code = classifier_.model->from_features(own, nn::Mode::kPredict).code;
    return (code.defined() ? nn::unit_vectors(code) : classifier_.model->direction(own)).cpu();
  }

  // The test images must not guide the user, so they are neither shown nor offered as neighbours.
  void embed_labelled() {
    const store::Recognition known = classifier_.provenance.recognise(dataset_);
    const auto may_show = [&](const data::Sample& sample) {
      return !classifier_.folds.empty() || known.of(sample) != data::PriorUse::kTested;
    };
    labelled_ =
        data::stratified_sample(data::Subset::whole(*dataset_.training_split()).where(may_show), kMostCompared, 0);
    if (labelled_.size() == 0) throw Error("these are the model's test images; give the data that it learnt from");
    const auto cache = store::FeatureCache::to_predict(classifier_, model_.device(), labelled_.size());
    std::vector<at::Tensor> vectors;
    Progress progress("labelled image", 0, labelled_.size(), 2);
    int64_t done = 0;
    data::for_each_batch(labelled_, request_.compute.batch_size, classifier_.preprocessing, model_.device(),
                         [&](const data::Batch& batch) {
                           vectors.push_back(vectors_of(cache(*labelled_.split, batch)));
                           progress.advance(done += std::ssize(batch.rows));
                         });
    labelled_vectors_ = at::cat(vectors);
  }

  // The held-out images that the model takes for something else, those with the least likely labels first.
  std::vector<Card> suspects() const {
    eval::Scoring scoring;
    if (classifier_.folds.empty()) {
      const eval::Selector selector(dataset_, classifier_.provenance);
      scoring.selection = selector.to_choose_by();
      if (!selector.has("val"))
        scoring.selection.subsets = {classifier_.provenance.recognise(dataset_).unseen(labelled_)};
      scoring.parts = {{&classifier_, scoring.selection.subsets}};
    } else {
      scoring = eval::Scoring::of(classifier_, dataset_, dataset_.splits.size() > 1 ? "train" : "all", 0);
    }
    const eval::Predictions found = scoring.predict(dataset_, {request_.compute.batch_size, model_.device()});
    const tasks::Outcomes& outcomes = found.outcomes;
    std::vector<Card> cards;
    for (const int64_t image : found.by_suspicion()) {
      if (outcomes.truth[image] == outcomes.predicted[image] || std::ssize(cards) == request_.count) continue;
      Card& card = cards.emplace_back(files_[found.samples[image]], found.samples[image], outcomes.predicted[image]);
      for (int64_t label = 0; label < outcomes.classes; ++label)
        card.probabilities.push_back(static_cast<float>(outcomes.probability(image, label)));
    }
    return cards;
  }

  // From 0 to 1: how nearly two classes tie or, of several labels, how near the least sure one is to a half.
  at::Tensor doubts_of(const at::Tensor& probabilities) const {
    if (!classifier_.task->kind.classes_compete) return 1 - (2 * probabilities - 1).abs().amin(1);
    const at::Tensor best = std::get<0>(probabilities.topk(2, 1));
    return 1 - (best.select(1, 0) - best.select(1, 1));
  }

  std::vector<Card> unlabelled() const {
    if (request_.unlabeled.empty()) return {};
    std::unordered_set<uint64_t> known;  // The folder may hold labelled images too, and copies.
    for (const auto& [name, split] : dataset_.splits) {
      for (const data::Sample& sample : split.samples) known.insert(store::FeatureCache::key_of(sample.facts()));
    }
    Inputs inputs({request_.unlabeled.begin(), request_.unlabeled.end()}, classifier_, request_.reading);
    inputs.keep_files("--unlabeled", [](const Path& /*any*/) { return true; });
    std::multimap<float, std::pair<Card, at::Tensor>> most_doubtful;
    model_.score(inputs, [&](const InputBatch& batch, const store::Verdict& verdict) {
      const at::Tensor probabilities = verdict.probabilities.defined() ? verdict.probabilities : verdict.output.scores;
      const at::Tensor doubts = doubts_of(probabilities), vectors = vectors_of(batch.features);
      tasks::Outcomes listed = classifier_.task->outcomes(false, {});
      listed.add(probabilities, verdict.predicted, verdict.predicted);
      for (int64_t row = 0; row < listed.size(); ++row) {
        if (!known.insert(batch.keys[row]).second) continue;
        const auto own = std::span(listed.ranking).subspan(row * listed.classes, listed.classes);
        const Card card{std::filesystem::absolute(batch.files[row]).lexically_normal(),
                        {},
                        listed.predicted[row],
                        {own.begin(), own.end()}};
        most_doubtful.emplace(doubts[row].item<float>(), std::pair(card, vectors[row].clone()));
        if (std::ssize(most_doubtful) > std::max(kMostCompared, request_.count))
          most_doubtful.erase(most_doubtful.begin());
      }
    });
    if (most_doubtful.empty()) return {};

    std::vector<Card> candidates, chosen;
    std::vector<float> doubts;
    std::vector<at::Tensor> vectors;
    for (const auto& [doubt, candidate] : most_doubtful) {
      doubts.push_back(doubt);
      candidates.push_back(candidate.first);
      vectors.push_back(candidate.second);
    }
    for (const int64_t at :
         search::most_teaching(at::stack(vectors), at::tensor(doubts), labelled_vectors_, request_.count))
      chosen.push_back(candidates[at]);
    return chosen;
  }

  // A path need not be UTF-8, so the page gets the bytes of its cell.
  static std::string cell_of(const std::string& text) { return report::base64(io::csv_text(text)); }

  Json table() {
    Json rows(dataset_.size(), nullptr);
    labels_.resize(dataset_.size());
    for (const auto& [name, split] : dataset_.splits) {
      for (const data::Sample& sample : split.samples) {
        Json labels = Json::array();
        for (const int32_t label : split.labels_of(sample)) labels.push_back(dataset_.classes[label]);
        const std::string& file = files_[sample.number];
        labels_[sample.number] = dataset_.label_text(sample);
        rows[sample.number] = {cell_of(file), labels, name,
                               cell_of(sample.group < 0 ? file : dataset_.groups[sample.group])};
      }
    }
    return {{"classes", classifier_.classes()},
            {"several_labels", !classifier_.task->kind.classes_compete},
            {"has_groups", !dataset_.groups.empty()},
            {"new_split", dataset_.splits.size() == 1 ? dataset_.splits.begin()->first : "train"},
            {"resize", classifier_.preprocessing.resize},
            {"rows", rows}};
  }

  // In its own proportions, and as the model takes it.
  std::pair<std::string, at::Tensor> read(const Path& file, int64_t side) const {
    const data::ImageSource source =
        data::file_source("", {file}, classifier_.load_options(request_.reading.settings, true).reading);
    const data::Picture picture = source.picture(0, classifier_.preprocessing.geometry());
    data::Preprocessing whole = classifier_.preprocessing;
    whole.height = picture.pixels.size(0);
    whole.width = picture.pixels.size(1);
    whole.channels = picture.facts.channels;
    return {report::photograph(whole(picture), side), classifier_.preprocessing(picture)};
  }

  Json describe(const Card& card, const at::Tensor& map) const {
    constexpr size_t kMostOffered = 9;
    std::vector<size_t> order(card.probabilities.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t label) { return card.probabilities[label]; });
    Json likely = Json::array();
    for (const size_t label : std::span(order).first(std::min(order.size(), kMostOffered)))
      likely.push_back({label, std::lround(100 * card.probabilities[label])});
    const std::string& pattern = dataset_.reading.group_pattern;
    const std::string group = pattern.empty() ? "" : data::PathPattern(pattern, "group_pattern").find_in(card.file);
    return {{"path", card.file},
            {"cell", cell_of(card.file)},
            {"group", cell_of(group.empty() ? card.file.string() : group)},
            {"row", card.sample},
            {"predicted", card.predicted},
            {"likely", likely},
            {"map", map.numel() > 4 ? Json(report::heat_map(map.clamp(0, 1))) : Json()},
            {"nearest", Json::array()}};
  }

  void draw(const std::vector<Card>& cards, Json& contents) const {
    constexpr int64_t kAtOnce = 16;
    const int64_t side = cards.size() <= 500 ? 384 : 176;  // The page holds every picture.
    Json& shown = contents["cards"] = Json::array();
    std::set<int64_t> neighbors;
    Progress progress("drawing image", 0, std::ssize(cards), 2);
    for (int64_t first = 0; first < std::ssize(cards); progress.advance(first += kAtOnce)) {
      const auto batch = std::span(cards).subspan(first, std::min(kAtOnce, std::ssize(cards) - first));
      std::vector<std::string> pictures(batch.size());
      std::vector<at::Tensor> images(batch.size());
      std::vector<int64_t> leading(batch.size());
      ops::parallel_for(std::ssize(batch), [&](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) {
          std::tie(pictures[at], images[at]) = read(batch[at].file, side);
          leading[at] = std::ranges::max_element(batch[at].probabilities) - batch[at].probabilities.begin();
        }
      });
      const at::Tensor features = classifier_.features(at::stack(images).to(model_.device()), nn::Mode::kInspect);
      const at::Tensor maps = eval::evidence_maps(classifier_, features, at::tensor(leading).to(model_.device()));
      const at::Tensor nearest = std::get<1>(
          ops::linear(vectors_of(features), labelled_vectors_).topk(std::min(kNearestShown + 1, labelled_.size()), 1));
      for (int64_t at = 0; at < std::ssize(batch); ++at) {
        Json card = describe(batch[at], maps[at]);
        card["picture"] = pictures[at];
        for (const int64_t near : std::span(nearest[at].const_data_ptr<int64_t>(), nearest.size(1))) {
          const int32_t number = labelled_.split->samples[labelled_.rows[near]].number;
          if (number == batch[at].sample || std::ssize(card["nearest"]) == kNearestShown) continue;
          card["nearest"].push_back(number);
          neighbors.insert(labelled_.rows[near]);
        }
        shown.push_back(std::move(card));
      }
    }
    // An object that keeps its order would search all its keys for each new one.
    Json& small = contents["neighbors"] = Json::array();
    for (const int64_t row : neighbors) {
      small.push_back({labelled_.split->samples[row].number,
                       report::photograph(classifier_.preprocessing(labelled_.split->picture(row)), 112)});
    }
  }

  const ReviewRequest& request_;
  LoadedModel model_;
  const store::Classifier& classifier_;
  data::Dataset dataset_;
  std::vector<Path> files_;          // By the samples' numbers.
  std::vector<std::string> labels_;  // Likewise.
  data::Subset labelled_;            // Those that are offered as neighbours.
  at::Tensor labelled_vectors_;
};

}  // namespace

ReviewResult review(const ReviewRequest& request) {
  const io::Output page = page_output(request.out);
  const io::CacheUse cache;
  const at::NoGradGuard no_grad;
  return Review(request).write(page);
}

}  // namespace flashcaps::api
