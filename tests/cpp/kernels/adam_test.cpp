#include "adam.h"

#include "dense_layer.h"

namespace {

// One tensor's state in the middle of training, and its gradient as naive loops give it.
struct Tensor {
  Tensor(Doubles naive_gradient, double step) : gradient(std::move(naive_gradient)), step(step) {
    for (float& value : exp_avg_sq) value *= value;
    // The kernel has shortcuts for rows with no gradient, once one or both moments are zero too.
    std::fill_n(exp_avg.begin(), exp_avg.size() / 2, 0);
    std::fill_n(exp_avg_sq.begin(), exp_avg_sq.size() / 4, 0);
  }

  AdamState state() { return {parameter.data(), exp_avg.data(), exp_avg_sq.data(), step}; }

  double squared_norm() const {
    double sum = 0;
    for (const double value : gradient) sum += value * value;
    return sum;
  }

  Doubles gradient;
  double step;
  Floats parameter = random_floats(gradient.size());
  Floats exp_avg = random_floats(gradient.size());
  Floats exp_avg_sq = random_floats(gradient.size());
};

// Algorithm 1 of Kingma and Ba (2015), after the clipping of torch.nn.utils.clip_grad_norm_.
void check_update(const Tensor& before, const Tensor& after, const AdamSettings& settings,
                  double norm) {
  Doubles parameter, exp_avg, exp_avg_sq;
  const double correction1 = 1 - std::pow(settings.beta1, before.step);
  const double correction2 = 1 - std::pow(settings.beta2, before.step);
  for (std::size_t i = 0; i < before.gradient.size(); ++i) {
    const double gradient = before.gradient[i] * std::min(1.0, settings.clip / (norm + 1e-6));
    const double m = settings.beta1 * before.exp_avg[i] + (1 - settings.beta1) * gradient;
    const double v =
        settings.beta2 * before.exp_avg_sq[i] + (1 - settings.beta2) * gradient * gradient;
    exp_avg.push_back(m);
    exp_avg_sq.push_back(v);
    parameter.push_back(before.parameter[i] - settings.learning_rate * m / correction1 /
                                                  (std::sqrt(v / correction2) + settings.eps));
  }
  CHECK(close(after.exp_avg, exp_avg));
  CHECK(close(after.exp_avg_sq, exp_avg_sq));
  CHECK(close(after.parameter, parameter));
}

void check_step(int threads, double clip, bool clip_each_tensor) {
  const AdamSettings settings{0.1, 0.8, 0.95, 0.05, clip, clip_each_tensor};
  const std::vector<Floats> gradients{random_floats(1), random_floats(37), Floats(9),
                                      random_floats(8192 + 45)};
  const std::vector<DenseLayer> layers{
      {7, 70, 37, 1}, {5, 13, 3, 0}, {66, 9, 17, 1}, {2, 300, 90, 0}};

  // No two tensors have the same step count.
  std::vector<Tensor> before;
  for (const Floats& gradient : gradients) {
    before.emplace_back(Doubles(gradient.begin(), gradient.end()), before.size() + 1);
  }
  for (const DenseLayer& layer : layers) {
    before.emplace_back(layer.naive_weight_gradient(false), before.size() + 1);
    if (layer.draws) before.emplace_back(layer.naive_weight_gradient(true), before.size() + 1);
  }

  std::vector<Tensor> after = before;
  auto next = after.begin();
  std::vector<AdamTensor> plain;
  for (const Floats& gradient : gradients) {
    plain.push_back({std::ssize(gradient), gradient.data(), next++->state()});
  }
  std::vector<AdamLayer> factored;
  for (const DenseLayer& layer : layers) {
    const AdamState mean = next++->state();
    const AdamState sigma = layer.draws ? next++->state() : AdamState{};
    factored.push_back({{threads, layer.inputs(), layer.grad_output.data()}, mean, sigma});
  }
  const float norm = adam_step(threads, plain, factored, settings);

  double squares = 0;
  for (const Tensor& tensor : before) squares += tensor.squared_norm();
  CHECK(close({norm}, {std::sqrt(squares)}));
  for (std::size_t i = 0; i < before.size(); ++i) {
    const double clipped_squares = clip_each_tensor ? before[i].squared_norm() : squares;
    check_update(before[i], after[i], settings, std::sqrt(clipped_squares));
  }
}

void check_that_moments_never_become_denormal(float gradient) {
  float parameter = 1, exp_avg = gradient ? 1e-37f : 0, exp_avg_sq = 1e-37f;
  const AdamTensor tensor{1, &gradient, {&parameter, &exp_avg, &exp_avg_sq, 1}};
  adam_step(1, {&tensor, 1}, {}, {0.1, 0.9, 0.999, 1e-8, INFINITY, false});
  CHECK(parameter == 1 && exp_avg == 0 && exp_avg_sq == 0);
}

}  // namespace

int main() {
  check_step(1, INFINITY, false);
  check_step(3, 20, false);
  check_step(2, 20, true);  // The smaller tensors stay under this clip.
  for (const float gradient : {0.0f, 1e-37f}) check_that_moments_never_become_denormal(gradient);
}
