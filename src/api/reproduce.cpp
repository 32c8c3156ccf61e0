#include "api/api.h"
#include "api/recipe.h"
#include "base/errors.h"
#include "base/host.h"
#include "base/statistics.h"
#include "data/known.h"
#include "io/output.h"
#include "train/run_folder.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

// One seed of a recipe.
struct Job {
  const Recipe& recipe;
  int64_t seed;
  Path folder;
  Path record;

  // It lies beside the run's folder, to tell on resuming whether the recipe has changed.
  Path config_file() const { return Path(folder).concat(".recipe.json"); }
  io::Output config_output() const {
    return {config_file(), {"a run's copy of its recipe", [this](const Path& file) {
                              const Json stored = io::read_json_object(file);
                              return stored.contains("format_version") || same_settings(stored, config());
                            }}};
  }
  bool has_started() const { return fs::exists(folder / train::kConfigFile); }

  Json config() const {
    Json config = recipe.given;
    config["seed"] = seed;
    // A copy of the data is trained on as the original would be.
    if (const Json& data = recipe.settings["data"]; data.is_string() && data::may_be_flipped(data))
      config.emplace("augment", "flip");
    return config;
  }
};

// Before hours are spent on the jobs ahead of it.
void require_runnable(const Job& job, const Job& first, const ReproduceRequest& request) {
  if (!request.data && job.recipe.settings["data"].is_null())
    throw UsageError("{} names no data; give --data", job.recipe.name);
  if (request.data && job.recipe.settings["data"] != first.recipe.settings["data"])
    throw UsageError("--data stands for one data set, but {} and {} differ in theirs", first.recipe.name,
                     job.recipe.name);
  if (fs::exists(job.record))
    throw Error("{} is not this recipe's result; move it away, or choose other --results", job.record.string());
  if (job.has_started() &&
      !(fs::exists(job.config_file()) && same_settings(train::read_config(job.config_file()), job.config())))
    throw Error("{} holds a run of other settings; move it away, or choose other --runs", job.folder.string());
  job.config_output();
  if (!job.has_started()) check_settings(job.recipe);
}

std::vector<Job> jobs_left(const std::vector<Recipe>& recipes, const ReproduceRequest& request) {
  std::vector<Job> jobs;
  for (const Recipe& recipe : recipes) {
    const std::vector<Json> records = records_of(recipe, request.results);
    const int64_t first_seed = recipe.settings["seed"];
    for (int64_t seed = first_seed; seed < first_seed + request.seeds; ++seed) {
      if (std::ranges::any_of(records, [&](const Json& record) { return record["seed"] == seed; })) continue;
      const std::string name = seed == 0 ? recipe.name : fmt::format("{}-seed{}", recipe.name, seed);
      jobs.push_back({recipe, seed, request.runs / name, request.results / (name + ".json")});
      require_runnable(jobs.back(), jobs.front(), request);
    }
  }
  return jobs;
}

void run_job(const Job& job, const ReproduceRequest& request) {
  TrainRequest run{.result = job.record,
                   .result_fields = {{"recipe", job.recipe.name}, {"settings", job.recipe.given}},
                   .result_may_be_of_validation = true,
                   .on_start = request.on_start,
                   .should_stop = request.should_stop};
  if (const Json& data = job.recipe.settings["data"]; data.is_string())
    run.result_fields["dataset"] = Path(data.get<std::string>()).filename().string();
  if (request.data) run.settings["data"] = *request.data;
  if (request.compute.device != "auto") run.settings["device"] = request.compute.device;
  if (request.compute.threads > 0) run.settings["threads"] = request.compute.threads;
  if (job.has_started()) {
    run.resume = job.folder;
  } else {
    Json stored{{"format_version", train::kRunFormat}};
    stored.update(job.config());
    job.config_output().write_json(stored);
    run.config = job.config_file();
    run.out = job.folder;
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
    note(fmt::format("recipe {}, run {} of {}", jobs[done].record.stem().string(), done + 1, jobs.size()));
    run_job(jobs[done], request);
  }
  if (!lists && jobs.empty())
    note(fmt::format("{} has all these results; other --results runs them afresh", request.results.string()));
  Json summaries = Json::array();
  for (const Recipe& recipe : recipes) summaries.push_back(summarise(recipe, request.results));
  return summaries;
}

}  // namespace flashcaps::api
