// Task 3 on Enki's standard components: ten robots with five infrared sensors and a line camera,
// and ten tokens. Reads one hexadecimal genome per line, runs a trial with a team of its clones, and
// prints the robot-steps and the CPU seconds that they took.
#include <enki/PhysicalEngine.h>
#include <enki/interactions/CircularCam.h>
#include <enki/interactions/IRSensor.h>
#include <enki/robots/DifferentialWheeled.h>

#include <cmath>
#include <ctime>
#include <deque>
#include <iostream>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr int ROBOT_COUNT = 10, SMALL_TOKEN_COUNT = 6, LARGE_TOKEN_COUNT = 4, STEP_COUNT = 1800;
constexpr int INPUT_COUNT = 7, HIDDEN_COUNT = 3;
constexpr double SIDE_CM = 50, PERIOD_S = 0.1, RADIUS_CM = 1.25, MAX_SPEED_CM_S = 4, DEAD_ZONE_CM_S = 2.5;

struct Mount {
    double bearing_deg, height_cm, range_cm;
};
constexpr Mount MOUNTS[] = {{45, 1.2, 3}, {0, 1.2, 3}, {-45, 1.2, 3}, {180, 1.2, 3}, {0, 2.4, 6}};

// Returns the activation. Advances `weight` past `count` weights and that of the bias input, which is -1.
double evaluate_neuron(const double *&weight, const double *values, int count) {
    double sum = -weight[count];
    for (int i = 0; i < count; ++i) sum += weight[i] * values[i];
    weight += count + 1;
    return std::tanh(sum);
}

double to_wheel_speed(double output) {
    return std::abs(output) * MAX_SPEED_CM_S < DEAD_ZONE_CM_S ? 0 : output * MAX_SPEED_CM_S;
}

class Alice : public Enki::DifferentialWheeled {
  public:
    explicit Alice(const std::string &genome)
        : DifferentialWheeled(1.9, MAX_SPEED_CM_S, 0.025), camera(this, Enki::Vector(0, 0), 3, 0, M_PI / 10, 6) {
        for (size_t offset = 0; offset < genome.size(); offset += 2)
            weights.push_back(std::stoi(genome.substr(offset, 2), nullptr, 16) * 4.0 / 255 - 2);
        setCylindric(RADIUS_CM, 4, 10);
        addLocalInteraction(&camera);
        for (const Mount &mount : MOUNTS) {
            const double bearing = mount.bearing_deg * M_PI / 180;
            const Enki::Vector rim = Enki::Vector(std::cos(bearing), std::sin(bearing)) * RADIUS_CM;
            sensors.emplace_back(this, rim, mount.height_cm, bearing, mount.range_cm, 1, 0.1, 0.5, 0.01);
            addLocalInteraction(&sensors.back());
        }
    }

    void controlStep(double dt) override {
        double inputs[INPUT_COUNT], hidden[HIDDEN_COUNT], *input = inputs;
        for (const Enki::IRSensor &sensor : sensors) *input++ = sensor.getValue();
        for (int first : {3, 0})
            *input++ = camera.image[first].r() + camera.image[first + 1].r() + camera.image[first + 2].r() < 1.5;
        const double *weight = weights.data();
        for (double &value : hidden) value = evaluate_neuron(weight, inputs, INPUT_COUNT);
        leftSpeed = to_wheel_speed(evaluate_neuron(weight, hidden, HIDDEN_COUNT));
        rightSpeed = to_wheel_speed(evaluate_neuron(weight, hidden, HIDDEN_COUNT));
        DifferentialWheeled::controlStep(dt);
    }

  private:
    std::vector<double> weights;
    std::deque<Enki::IRSensor> sensors;  // Enki keeps pointers to them, and a deque never moves its items
    Enki::CircularCam camera;
};

Enki::PhysicalObject *create_token(double radius_cm, double mass_g) {
    auto *disc = new Enki::PhysicalObject;
    disc->setCylindric(radius_cm, 1.5, mass_g);
    return disc;
}

}  // namespace

int main() {
    std::mt19937 random;
    std::uniform_real_distribution<double> coordinate(4.5, SIDE_CM - 4.5), heading(-M_PI, M_PI);
    long robot_steps = 0;
    const std::clock_t start = std::clock();
    for (std::string genome; std::cin >> genome;) {
        Enki::World world(SIDE_CM, SIDE_CM, Enki::Color::black);
        const auto spawn_body = [&](Enki::PhysicalObject *body) {
            body->pos = Enki::Point(coordinate(random), coordinate(random));
            body->angle = heading(random);
            world.addObject(body);
        };
        for (int i = 0; i < ROBOT_COUNT; ++i) spawn_body(new Alice(genome));
        for (int i = 0; i < SMALL_TOKEN_COUNT; ++i) spawn_body(create_token(0.9, 5));
        for (int i = 0; i < LARGE_TOKEN_COUNT; ++i) spawn_body(create_token(2, 40));
        for (int step = 0; step < STEP_COUNT; ++step, robot_steps += ROBOT_COUNT) world.step(PERIOD_S);
    }
    std::cout << robot_steps << ' ' << double(std::clock() - start) / CLOCKS_PER_SEC << '\n';
}
