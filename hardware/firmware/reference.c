/* The reference board: an Arduino Nano, wired as in docs/firmware.md. */
#include "avr.h"

#include <util/delay.h>

#define BUTTON _BV(PD2)
#define EMITTERS _BV(PD4)
#define CAMERA_START _BV(PD7)
#define CAMERA_CLOCK _BV(PB0)
#define LEFT_REVERSE _BV(PB3)
#define RIGHT_REVERSE _BV(PB4)
#define LED _BV(PB5)
enum { INFRARED_COUNT = 5, PIXEL_COUNT = 6, CAMERA_ADC = 5, BATTERY_ADC = 6 };
enum { CAMERA_WIDTH = 128, FIRST_SAMPLED_PIXEL = 4, PIXEL_STRIDE = 24, MAX_DUTY = 1023 };
#define EXPOSURE_MS 10 /* one flicker period of lamps on 50 Hz mains */

void board_setup(Robot *robot) {
    robot->board = REFERENCE_BOARD;
    robot->channel_count = INFRARED_COUNT + PIXEL_COUNT;
    robot->low_battery_mv = 6800; /* two lithium cells */
    PORTD = BUTTON;
    DDRD = EMITTERS | CAMERA_START;
    DDRB = CAMERA_CLOCK | _BV(PB1) | _BV(PB2) | LEFT_REVERSE | RIGHT_REVERSE | LED;
    /* 10-bit phase-correct PWM at 7.8 kHz */
    TCCR1A = _BV(COM1A1) | _BV(COM1B1) | _BV(WGM11) | _BV(WGM10);
    TCCR1B = _BV(CS10);
}

void board_set_wheels(Robot *robot, int16_t left, int16_t right) {
    uint8_t pins = (left < 0 ? LEFT_REVERSE : 0) | (right < 0 ? RIGHT_REVERSE : 0) | (robot->state ? LED : 0);
    PORTB = (PORTB & ~(LEFT_REVERSE | RIGHT_REVERSE | LED)) | pins;
    OCR1A = to_pwm_duty(left, MAX_DUTY);
    OCR1B = to_pwm_duty(right, MAX_DUTY);
}

/* Shifts out all pixels, which also starts the next exposure. Stores PIXEL_COUNT of them unless `pixels` is null. */
static void scan_camera(uint16_t *pixels) {
    uint8_t next_sampled_pixel = FIRST_SAMPLED_PIXEL;
    PORTD |= CAMERA_START;
    for (uint8_t pixel = 0; pixel <= CAMERA_WIDTH; pixel++) {
        PORTB |= CAMERA_CLOCK;
        PORTD &= ~CAMERA_START;
        if (pixels && pixel == next_sampled_pixel) {
            *pixels++ = read_adc_channel(CAMERA_ADC);
            next_sampled_pixel += PIXEL_STRIDE;
        }
        PORTB &= ~CAMERA_CLOCK;
    }
}

/* Successive calls sample each infrared sensor, then the battery, and then the camera after its exposure. */
void board_poll_sensors(Robot *robot, uint16_t now_ms) {
    static uint16_t exposure_start_ms;
    static uint8_t sensor_index;
    robot->button = !(PIND & BUTTON);
    if (sensor_index < INFRARED_COUNT) {
        uint16_t dark_count = read_adc_channel(sensor_index);
        PORTD |= EMITTERS;
        _delay_us(200);
        robot->channels[sensor_index] = compute_reflection(dark_count, read_adc_channel(sensor_index));
        PORTD &= ~EMITTERS;
        sensor_index++;
    } else if (sensor_index == INFRARED_COUNT) {
        robot->battery_mv = read_adc_channel(BATTERY_ADC) * 10000UL / 1023; /* a 1:2 divider and a 5 V reference */
        scan_camera(0);
        exposure_start_ms = now_ms;
        sensor_index++;
    } else if ((uint16_t)(now_ms - exposure_start_ms) >= EXPOSURE_MS) {
        /* A late scan would be overexposed. */
        if ((uint16_t)(now_ms - exposure_start_ms) == EXPOSURE_MS) scan_camera(robot->channels + INFRARED_COUNT);
        sensor_index = 0;
    }
}
