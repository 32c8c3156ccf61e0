#include "api/api.h"
#include "api/recipe.h"
#include "base/errors.h"
#include "base/host.h"
#include "base/statistics.h"
#include "data/known.h"
#include "train/run_folder.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

// The config file that started a run lies beside its folder, to tell on resuming whether the recipe has changed.
constexpr const char* kStartedBy = ".recipe.json";

struct Job {
  const Recipe* recipe;
  int64_t seed;
  std::string name;  // Of its run folder and its record.
};

// Whatever can be refused is refused here, before hours are spent on the jobs ahead of it.
std::vector<Job> jobs_left(const std::vector<Recipe>& recipes, const ReproduceRequest& request) {
  std::vector<Job> jobs;
  for (const Recipe& recipe : recipes) {
    const std::vector<Json> records = records_of(recipe, request.results);
    const int64_t first_seed = recipe.settings["seed"];
    for (int64_t seed = first_seed; seed < first_seed + request.seeds; ++seed) {
      if (std::ranges::any_of(records, [&](const Json& record) { return record["seed"] == seed; })) continue;
      const Job& job =
          jobs.emplace_back(&recipe, seed, seed == 0 ? recipe.name : fmt::format("{}-seed{}", recipe.name, seed));
      if (const Path record = request.results / (job.name + ".json"); fs::exists(record))
        throw Error("{} is not this recipe's result; move it away, or choose other --results", record.string());
      if (!request.data && recipe.settings["data"].is_null())
        throw UsageError("{} names no data; give --data", recipe.name);
      if (const Recipe& first = *jobs.front().recipe; request.data && recipe.settings["data"] != first.settings["data"])
        throw UsageError("--data stands for one data set, but {} and {} differ in theirs", first.name, recipe.name);
    }
  }
  return jobs;
}

void run_job(const Job& job, const ReproduceRequest& request) {
  const Recipe& recipe = *job.recipe;
  const Json& data = recipe.settings["data"];
  TrainRequest run{.result = request.results / (job.name + ".json"),
                   .result_fields = {{"recipe", recipe.name}, {"settings", recipe.given}},
                   .on_start = request.on_start,
                   .should_stop = request.should_stop};
  if (request.data) run.settings["data"] = *request.data;
  if (request.compute.device != "auto") run.settings["device"] = request.compute.device;
  if (request.compute.threads > 0) run.settings["threads"] = request.compute.threads;
  if (data.is_string()) run.result_fields["dataset"] = Path(data.get<std::string>()).filename().string();

  const Path folder = request.runs / job.name;
  const Path started_by = Path(folder).concat(kStartedBy);
  Json config = recipe.given;
  config["seed"] = job.seed;
  // A copy of the data is trained on as the original would be.
  if (data.is_string() && data::may_be_flipped(data)) config.emplace("augment", "flip");
  if (fs::exists(folder / train::kConfigFile)) {
    if (!fs::exists(started_by) || nlohmann::json(io::read_json_object(started_by)) != nlohmann::json(config))
      throw Error("{} holds a run of other settings; move it away, or choose other --runs", folder.string());
    run.resume = folder;
  } else {
    io::make_folder(request.runs);
    io::write_json(started_by, config);
    run.config = started_by;
    run.out = folder;
  }
  train(run);
}

Json summarise(const Recipe& recipe, const Path& results) {
  const std::vector<Json> records = records_of(recipe, results);
  const auto figure = [&](const Json::json_pointer& field, const char* published) {
    std::vector<double> accuracies;
    for (const Json& record : records) {
      if (record.contains(field)) accuracies.push_back(record[field]);
    }
    return Json{{"runs", accuracies.size()},
                {"mean", mean_of(accuracies)},
                {"std", deviation_of(accuracies)},
                {"published", recipe.settings[published]}};
  };
  Json summary{{"recipe", recipe.name}, {"short_run", recipe.settings["short_run"]}};
  summary.update(figure(Json::json_pointer("/accuracy"), "published"));
  summary["pairs"] = recipe.settings["published_pairs"].is_null()
                         ? Json()
                         : figure(Json::json_pointer("/pairs/accuracy"), "published_pairs");
  return summary;
}

}  // namespace

Json reproduce(const ReproduceRequest& request) {
  const bool lists = request.recipes.empty();
  const std::vector<Recipe> recipes = find_recipes(lists ? std::vector<std::string>{"*"} : request.recipes);
  const std::vector<Job> jobs = lists ? std::vector<Job>() : jobs_left(recipes, request);
  for (size_t done = 0; done < jobs.size(); ++done) {
    if (request.should_stop()) throw Error("stopped with {} runs left; the same command goes on", jobs.size() - done);
    note(fmt::format("recipe {}, run {} of {}", jobs[done].name, done + 1, jobs.size()));
    run_job(jobs[done], request);
  }
  if (!lists && jobs.empty())
    note(fmt::format("{} has all these results; other --results runs them afresh", request.results.string()));
  Json summaries = Json::array();
  for (const Recipe& recipe : recipes) summaries.push_back(summarise(recipe, request.results));
  return summaries;
}

}  // namespace flashcaps::api
