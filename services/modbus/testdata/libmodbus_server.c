/* A test peer on libmodbus: unit 7, on a serial port or on the listening socket
   that it inherits as descriptor 3. Addresses 0 to 199 exist in each table. */
#include <errno.h>
#include <modbus.h>
#include <stdio.h>

enum { SIZE = 200 };

int main(int argc, char **argv) {
    modbus_t *context = argc > 1 ? modbus_new_rtu(argv[1], 19200, 'N', 8, 2) : modbus_new_tcp("127.0.0.1", 0);
    modbus_mapping_t *memory = modbus_mapping_new(SIZE, SIZE, SIZE, SIZE);
    for (int address = 0; address < SIZE; address++) {
        memory->tab_registers[address] = address;
        memory->tab_input_registers[address] = 1000 + address;
        memory->tab_input_bits[address] = address % 3 == 0;
    }
    modbus_set_slave(context, 7);
    /* A busy machine may pause a frame for longer than the default allows. */
    modbus_set_byte_timeout(context, 10, 0);
    int listener = 3;
    if ((argc > 1 ? modbus_connect(context) : modbus_tcp_accept(context, &listener)) < 0) {
        fprintf(stderr, "%s\n", modbus_strerror(errno));
        return 1;
    }
    puts("ready");
    fflush(stdout);

    uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
    for (int length; (length = modbus_receive(context, request)) >= 0;) {
        if (length > 0) {
            modbus_reply(context, request, length, memory);
        }
    }
    return 0;
}
