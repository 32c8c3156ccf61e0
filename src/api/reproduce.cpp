#include "api/api.h"
#include "api/recipe.h"
#include "base/errors.h"
#include "base/host.h"
#include "base/statistics.h"
#include "data/protocols/protocols.h"
#include "io/output.h"
#include "store/run_folder.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;
using config::Key;
using config::option;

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
                              return stored.contains("format_version") || same_settings(stored, settings());
                            }}};
  }
  bool has_started() const { return fs::exists(folder / store::kConfigFile); }

  Json settings() const {
    // A copy of the data is trained on as the original would be.
    Json settings = config::defaults_of_data(recipe.run.data);
    settings.update(recipe.given);
    settings[option(Key::seed).key] = seed;
    return settings;
  }
};

// The copy is of the recipe's data or, if that is generated, of its source.
std::string data_from_copy(const Recipe& recipe, const std::string& copy) {
  const auto generated = data::GeneratedData::named(recipe.run.data.value_or(""));
  return generated && !data::GeneratedData::named(copy) ? data::GeneratedData{generated->protocol, copy}.name() : copy;
}

// What a copy must be of.
config::Text source_of(const Recipe& recipe) {
  const auto generated = data::GeneratedData::named(recipe.run.data.value_or(""));
  if (!generated) return recipe.run.data;
  return generated->source.empty() ? generated->protocol : generated->source;
}

// Before hours are spent on the jobs ahead of it.
void require_runnable(const Job& job, const Job& first, const ReproduceRequest& request) {
  if (!request.data && !job.recipe.run.data) throw UsageError("{} names no data; give --data", job.recipe.name);
  if (request.data && source_of(job.recipe) != source_of(first.recipe))
    throw UsageError("--data stands for one data set, but {} and {} differ in theirs", first.recipe.name,
                     job.recipe.name);
  if (fs::exists(job.record))
    throw Error("{} is not this recipe's result; move it away, or choose other --results", job.record.string());
  if (job.has_started() &&
      !(fs::exists(job.config_file()) && same_settings(store::read_config(job.config_file()), job.settings())))
    throw Error("{} holds a run of other settings; move it away, or choose other --runs", job.folder.string());
  job.config_output();
  if (!job.has_started()) check_settings(job.recipe);
}

std::vector<Job> jobs_left(const std::vector<Recipe>& recipes, const ReproduceRequest& request) {
  std::vector<Job> jobs;
  for (const Recipe& recipe : recipes) {
    const std::vector<Json> records = records_of(recipe, request.results);
    const int64_t first_seed = recipe.run.seed;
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
  if (const config::Text& data = job.recipe.run.data) run.result_fields["dataset"] = Path(*data).filename().string();
  if (request.data) run.settings[option(Key::data).key] = data_from_copy(job.recipe, *request.data);
  if (request.compute.device != "auto") run.settings[option(Key::device).key] = request.compute.device;
  if (request.compute.threads > 0) run.settings[option(Key::threads).key] = request.compute.threads;
  if (job.has_started()) {
    run.resume = job.folder;
  } else {
    Json stored{{"format_version", store::kRunFormat}};
    stored.update(job.settings());
    job.config_output().write_json(stored);
    run.config = job.config_file();
    run.out = job.folder;
  }
  train(run);
}

RecipeSummary summarise(const Recipe& recipe, const Path& results) {
  const std::vector<Json> records = records_of(recipe, results);
  const auto figure = [&](const Json::json_pointer& field, std::optional<double> published) {
    std::vector<double> accuracies;
    for (const Json& record : records) {
      if (record.contains(field)) accuracies.push_back(record[field]);
    }
    return Figure{std::ssize(accuracies), mean_of(accuracies), deviation_of(accuracies), published};
  };
  const bool is_ranked = !records.empty() && records.front().contains("ranked_accuracy");
  RecipeSummary summary{
      recipe.name, recipe.notes.short_run,
      figure(Json::json_pointer(is_ranked ? "/ranked_accuracy" : "/accuracy"), recipe.notes.published)};
  if (recipe.notes.published_pairs)
    summary.pairs = figure(Json::json_pointer("/pairs/halves/accuracy"), recipe.notes.published_pairs);
  return summary;
}

}  // namespace

std::vector<RecipeSummary> reproduce(const ReproduceRequest& request) {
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
  std::vector<RecipeSummary> summaries;
  summaries.reserve(recipes.size());
  for (const Recipe& recipe : recipes) summaries.push_back(summarise(recipe, request.results));
  return summaries;
}

}  // namespace flashcaps::api
