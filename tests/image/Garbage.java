/** Allocates 2 GiB and keeps 32 MiB of it, then prints the largest heap that the JVM chose, in MiB. */
public class Garbage {
    public static void main(String[] arguments) {
        byte[][] kept = new byte[512][];
        for (int index = 0; index < 32768; index++) {
            kept[index % kept.length] = new byte[65536];
        }
        System.out.println(Runtime.getRuntime().maxMemory() >> 20);
    }
}
