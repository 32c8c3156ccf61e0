#include "api/recipe.h"

#include <fnmatch.h>

#include "base/errors.h"
#include "io/shipped.h"
#include "train/start.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

// In sorted order.
std::vector<fs::path> json_files(const fs::path& folder, const std::string& stem_pattern) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (fnmatch((stem_pattern + ".json").c_str(), entry.path().filename().c_str(), FNM_PERIOD) == 0)
      files.push_back(entry.path());
  }
  std::ranges::sort(files, {}, [](const fs::path& file) { return file.stem(); });
  return files;
}

std::vector<fs::path> files_named(const std::string& word) {
  if (word.ends_with(".json") || fs::is_regular_file(word)) return {word};
  std::vector<fs::path> files = json_files(io::shipped_folder("recipes"), word);
  if (!files.empty()) return files;
  std::vector<std::string> names;
  for (const fs::path& file : json_files(io::shipped_folder("recipes"), "*")) names.push_back(file.stem());
  throw unknown_name("recipe", word, names);
}

template <class Work>
void naming(const fs::path& file, const Work& work) {
  try {
    work();
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", file.string(), error.what());
  }
}

Recipe read_recipe(const fs::path& file) {
  Recipe recipe{file.stem(), file, store::read_config(file)};
  naming(file, [&] {
    recipe.run = config::Asked(recipe.given).of_run();
    recipe.notes = store::notes_in(recipe.given);
  });
  return recipe;
}

bool is_sound(const Json& record) {
  const auto is_share = [](const Json& of) {
    return of.is_object() && of.value("accuracy", Json()).is_number() && of["accuracy"] >= 0 && of["accuracy"] <= 1;
  };
  return is_share(record) && record.value("seed", Json()).is_number_integer() &&
         (!record.contains("pairs") || is_share(record["pairs"]));
}

}  // namespace

void check_settings(const Recipe& recipe) {
  try {
    naming(recipe.file, [&] {
      const config::Asked asked(store::settings_in(recipe.given));
      train::reading_for(asked, train::named_weights(asked));
    });
  } catch (const SystemError& error) {
    if (error.code != ENOENT) throw;  // Missing weights may be those that an earlier recipe is about to train.
  }
}

bool same_settings(const Json& one, const Json& other) { return nlohmann::json(one) == nlohmann::json(other); }

std::vector<Recipe> find_recipes(const std::vector<std::string>& words) {
  std::vector<Recipe> recipes;
  for (const std::string& word : words) {
    for (const fs::path& file : files_named(word)) {
      Recipe recipe = read_recipe(file);
      const auto namesake = std::ranges::find(recipes, recipe.name, &Recipe::name);
      if (namesake == recipes.end()) {
        recipes.push_back(std::move(recipe));
      } else if (!same_settings(namesake->given, recipe.given)) {
        throw UsageError("{} and {} differ, and their results would have one name", namesake->file.string(),
                         file.string());
      }
    }
  }
  return recipes;
}

std::vector<Json> records_of(const Recipe& recipe, const io::Path& results) {
  std::vector<Json> records;
  if (!fs::exists(results)) return records;
  const fs::path notes = results / "notes/former_defaults.json";
  const Json former_defaults = fs::exists(notes) ? io::read_json_object(notes) : Json::object();
  for (const fs::path& file : json_files(results, "*")) {
    if (!file.filename().string().starts_with(recipe.name)) continue;
    Json record = io::read_json_object(file);
    if (record.value("recipe", Json()) != recipe.name) continue;
    if (!is_sound(record)) throw Error("{} is damaged: it needs a seed, and an accuracy in 0..1", file.string());
    Json settings = former_defaults.value(record.value("commit", ""), Json::object())
                        .value(record.value("model", ""), Json::object());
    settings.update(record.value("settings", recipe.given));
    if (!same_settings(settings, recipe.given)) {
      throw Error("{} is the result of other settings than {} has; move it away, or choose other --results",
                  file.string(), recipe.file.string());
    }
    records.push_back(std::move(record));
  }
  return records;
}

}  // namespace flashcaps::api
