#include <gtest/gtest.h>

#include "base/errors.h"
#include "store/run_folder.h"

namespace flashcaps::config {
namespace {

TEST(Options, TakeTextAndJsonAlike) {
  const Keys keys{Key::steps, Key::lr, Key::decoder, Key::best_metric, Key::image_size};
  const Json expected{
      {"steps", 100}, {"lr", 0.5}, {"decoder", false}, {"best_metric", "balanced_accuracy"}, {"image_size", "56x28"}};
  for (const Json& given : {expected, Json{{"steps", " 1e2 "},
                                           {"lr", ".5"},
                                           {"decoder", "Off"},
                                           {"best_metric", "BALANCED_accuracy"},
                                           {"image_size", "56 × 28"}}}) {
    Options options;
    assign(options, given, keys);
    EXPECT_EQ(options.steps, 100);
    EXPECT_EQ(options.best_metric, BestMetric::kBalancedAccuracy);
    EXPECT_EQ(to_json(options, keys), expected);
  }
}

TEST(Options, RefuseWhatTheyCannotHold) {
  Options options;
  for (const char* text : {"", "0", "1e13", "1.5", "1,000", "ten", "nan", "inf", "5 steps", "1e999"}) {
    EXPECT_THROW(option(Key::steps).set(options, text), UsageError) << text;
  }
  EXPECT_THROW(option(Key::lr).set(options, nullptr), UsageError);
  EXPECT_THROW(option(Key::lr).set(options, Json::array({0.1})), UsageError);
  EXPECT_THROW(option(Key::decoder).set(options, "maybe"), UsageError);
  EXPECT_THROW(option(Key::resize).set(options, "squash"), UsageError);
  EXPECT_EQ(to_json(options, run_keys()), to_json({}, run_keys()));
}

TEST(Options, LaterSourcesWin) {
  const ModelSchema model{"model", {Key::width}, {{Key::lr, 0.5}, {Key::warmup, 0.5}}};
  const Values weights{{Key::warmup, 0.25}, {Key::shift, 0.25}, {Key::grid, 1}};
  const Options options =
      Asked({{"epochs", 2}, {"seed", 2}}, {{"shift", 0.125}, {"steps", 1}, {"seed", 1}}).resolve(model, weights, {});
  EXPECT_EQ(std::tuple(options.lr, options.warmup, options.shift, options.seed), std::tuple(0.5, 0.25, 0.125, 2));
  EXPECT_EQ(options.epochs, 2);
  EXPECT_FALSE(options.steps);
  EXPECT_EQ(options.grid, Options().grid);
}

TEST(Options, AStoredFileKeepsTheReleasedValueOfAKeyThatItLacks) {
  const ModelSchema changed{"cnn", {Key::width}, {{Key::width, 7}}};
  EXPECT_EQ(changed.defaults().width, 7);
  EXPECT_EQ(store::stored_options(Json::object(), changed).width, 32);
}

TEST(Names, OnlyANearOneIsOffered) {
  EXPECT_STREQ(unknown_name("setting", "decodr", {"steps", "decoder"}).what(),
               "unknown setting 'decodr'; did you mean 'decoder'? Choices: steps, decoder");
  EXPECT_STREQ(unknown_name("setting", "patience", {"balance"}).what(), "unknown setting 'patience'. Choices: balance");
}

TEST(Duration, ReadsUnits) {
  EXPECT_EQ(parse_duration("90").seconds, 90);
  EXPECT_EQ(parse_duration("45s").seconds, 45);
  EXPECT_EQ(parse_duration("5ms").seconds, 0.005);
  EXPECT_EQ(parse_duration("20m").seconds, 1200);
  EXPECT_EQ(parse_duration("20 min").seconds, 1200);
  EXPECT_EQ(parse_duration("1.5h").seconds, 5400);
  EXPECT_EQ(parse_duration("1h30m").seconds, 5400);
  for (const char* text : {"", "0s", "-5m", "m", "1h30", "5us", "1s5ms", "1,5h", "soon"}) {
    EXPECT_THROW(parse_duration(text), UsageError) << text;
  }
}

TEST(ImageSize, IsHeightThenWidth) {
  EXPECT_EQ(parse_image_size("32"), (ImageSize{32, 32}));
  EXPECT_EQ(parse_image_size("56x28"), (ImageSize{56, 28}));
  for (const char* text : {"", "0", "32x", "3x32x32", "-4", "1000000"}) {
    EXPECT_THROW(parse_image_size(text), UsageError) << text;
  }
}

}  // namespace
}  // namespace flashcaps::config
